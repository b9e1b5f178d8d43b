"""The public API, which `lazy_loader` reads at run time and type checkers read as usual."""

from .baselines.data import open_table as open_table
from .baselines.demo import demo as demo
from .baselines.evaluation.compare import compare as compare
from .baselines.evaluation.comparison_result import Comparison as Comparison
from .baselines.evaluation.evaluate import evaluate as evaluate
from .baselines.evaluation.evaluation_result import Evaluation as Evaluation
from .baselines.evaluation.importance import Importance as Importance
from .baselines.evaluation.importance import importance as importance
from .baselines.evaluation.reproduce import reproduce as reproduce
from .baselines.evaluation.results import Results as Results
from .baselines.models.definition import Model as Model
from .baselines.models.features import Features as Features
from .baselines.models.features import global_features as global_features
from .baselines.models.features import local_features as local_features
from .baselines.models.hyperparameters import Hyperparameters as Hyperparameters
from .baselines.runs import Run as Run
from .baselines.runs import load_run as load_run
from .baselines.training.import_run import import_run as import_run
from .baselines.training.train import train as train
from .building.build import build as build
from .building.crops import crops as crops
from .building.import_csv import import_csv as import_csv
from .building.preview import preview as preview
from .building.slurm import Slurm as Slurm
from .building.sources import sources as sources
from .dataset.stats import Stats as Stats
from .dataset.stats import stats as stats
from .dataset.verify import Verified as Verified
from .dataset.verify import verify as verify
from .detect.model_files import fetch_models as fetch_models
from .errors import LgdataError as LgdataError
from .eye_training.train import train_eyes as train_eyes
from .geometry.directions import angular_error as angular_error
from .prediction.gaze import Frame as Frame
from .prediction.gaze import Gaze as Gaze
from .prediction.gaze import Prediction as Prediction
from .prediction.live import camera_frames as camera_frames
from .prediction.predict import Predictions as Predictions
from .prediction.predict import predict as predict
from .prediction.predictor import GazePredictor as GazePredictor
from .publishing.push import Pushed as Pushed
from .publishing.push import push as push
from .recipes import Recipe as Recipe

__version__: str
