"""Classifying and detecting, behind one protocol."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ldsnet.tasks.protocol import Exporter, Learner, Predictor


def learner_for(task: str) -> "type[Learner]":
    if task == "detect":
        from ldsnet.tasks.detect.learner import DetectLearner

        return DetectLearner
    from ldsnet.tasks.classify.learner import ClassifyLearner

    return ClassifyLearner


def predictor_for(task: str) -> "type[Predictor]":
    if task == "detect":
        from ldsnet.tasks.detect.predictor import DetectPredictor

        return DetectPredictor
    from ldsnet.tasks.classify.predictor import ClassifyPredictor

    return ClassifyPredictor


def exporter_for(task: str) -> "type[Exporter]":
    if task == "detect":
        from ldsnet.tasks.detect.exporter import DetectExporter

        return DetectExporter
    from ldsnet.tasks.classify.exporter import ClassifyExporter

    return ClassifyExporter
