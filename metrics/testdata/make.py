"""Writes sklearn.json: scikit-learn's metrics of seeded predictions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn import metrics

rng = np.random.default_rng(1)


def classes(n: int, width: int, used: int, decimals: int) -> dict[str, Any]:
    """Scores of that width, where 1 is a logit, and labels of the first classes only."""
    labels = rng.integers(0, used, n)
    hint = np.eye(width)[labels] if width > 1 else 2.0 * labels[:, None] - 1
    scores = (hint + 1.5 * rng.normal(size=(n, width))).round(decimals)
    full = scores if width > 1 else np.hstack([np.zeros_like(scores), scores])
    guesses, probs, every = full.argmax(1), softmax(full, axis=1), list(range(full.shape[1]))
    how = {"average": "macro" if width > 1 else "binary", "zero_division": 0}
    want = {
        "accuracy": metrics.accuracy_score(labels, guesses),
        "precision": metrics.precision_score(labels, guesses, **how),
        "recall": metrics.recall_score(labels, guesses, **how),
        "f1": metrics.f1_score(labels, guesses, **how),
        "iou": metrics.jaccard_score(labels, guesses, **how),
        "perplexity": np.exp(metrics.log_loss(labels, probs, labels=every)),
    }
    if width > 2:
        want["top2"] = metrics.top_k_accuracy_score(labels, full, k=2, labels=every)
        want["auc"] = np.mean([metrics.roc_auc_score(labels == c, probs[:, c]) for c in range(used)])
    else:
        want["auc"] = metrics.roc_auc_score(labels, expit(full[:, 1] - full[:, 0]))
    confusion = metrics.confusion_matrix(labels, guesses, labels=every).tolist()
    return {"Width": width, "Prediction": scores.ravel().tolist(), "Target": labels.tolist(), "Want": want, "Confusion": confusion}


def regression(n: int) -> dict[str, Any]:
    x, y = rng.normal(size=(2, n)).round(3)
    want = {"mae": metrics.mean_absolute_error(y, x), "rmse": metrics.root_mean_squared_error(y, x)}
    return {"Width": 1, "Prediction": x.tolist(), "Target": y.tolist(), "Want": want}


cases = [classes(150, 1, 2, 3), classes(150, 1, 2, 0), classes(150, 2, 2, 3), classes(120, 5, 5, 3), classes(120, 6, 4, 1), regression(50)]
Path(__file__).with_name("sklearn.json").write_text("[\n" + ",\n".join(json.dumps(c, separators=(",", ":")) for c in cases) + "\n]\n")
