"""Record TensorFlow's answers to the grid. It is given no remote path.

Run it with a Python that has TensorFlow: `python tests/gfile/record_tensorflow.py`.
"""

import tempfile

import grid
import tensorflow as tf

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        store = grid.LocalStore(root)
        answers = {case: grid.answer(tf.io.gfile, store, *case) for case in grid.cases()}
    grid.save_answers(tf.__version__, answers)
    print(f"{len(answers)} answers of TensorFlow {tf.__version__} are in {grid.ANSWERS}")
