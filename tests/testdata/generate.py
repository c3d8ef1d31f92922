"""Writes every reference value in this folder anew: python tests/testdata/generate.py"""

import shutil

import composed_cases
import layer_cases
import steps
import tensor_cases
import training_cases
from case import FOLDER

if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    tensor_cases.write_all()
    composed_cases.write_all()
    layer_cases.write_all()
    training_cases.write_all()
    steps.write_all(FOLDER.parent)
