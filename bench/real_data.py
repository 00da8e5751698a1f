"""Real data sets, each as X and y. Those that take a path are not shipped, and the embeddings are downloaded."""

import ast
import json
import runpy
import sysconfig
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from .datasets import ROOT

GPT2 = "distilbert/distilgpt2"
TECHNICAL_GROUPS = 1, 2, 3, 4, 5, 11, 12, 13, 14  # comp.* and sci.*


def read_csv(path, label):
    import pandas as pd

    frame = pd.read_csv(path)
    y = np.unique(frame.pop(label), return_inverse=True)[1]
    return np.ascontiguousarray(pd.get_dummies(frame), np.float64), y


def _newsgroups(path):
    with np.load(path) as file:
        counts = sp.csr_matrix((file["data"].astype(float), file["indices"], file["indptr"]), file["shape"])
        return counts, file["y"].astype(np.int64)


def newsgroups_tf_idf(path):
    counts, y = _newsgroups(path)
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts), y


def newsgroups_counts(path):
    counts, y = _newsgroups(path)
    return counts, np.isin(y, TECHNICAL_GROUPS).astype(np.int64)


def embeddings(model=GPT2):
    """A language model's float32 embeddings of its tokens of two letters or more, and their spelling."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    tensors = safe_open(hf_hub_download(model, "model.safetensors"), "np")
    (table,) = (name for name in tensors.keys() if name.endswith(("wte.weight", "word_embeddings.weight")))  # noqa: SIM118
    tokens = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_text())["model"]["vocab"]
    spelt = sorted((row, token.lstrip("\u0120#").lower()) for token, row in tokens.items())
    rows, words = zip(
        *((row, word) for row, word in spelt if word.isascii() and word.isalpha() and word[1:]), strict=True
    )
    return tensors.get_tensor(table)[list(rows)], words


def probe(label, model=GPT2):
    """To tell `label(word)` from its embedding. Classes of under 20 words are left out."""
    X, words = embeddings(model)
    labels = np.array([label(word) for word in words])
    kinds, sizes = np.unique(labels, return_counts=True)
    common = np.isin(labels, kinds[sizes >= 20])
    return X[common], np.unique(labels[common], return_inverse=True)[1]


def digits():
    return datasets.load_digits(return_X_y=True)


def pixels():
    """Raw 12 x 12 patches of scikit-learn's two photographs, and whether each comes from the upper half."""
    halves = [half for image in datasets.load_sample_images().images for half in np.array_split(image, 2)]
    X = np.vstack([extract_patches_2d(half, (12, 12), max_patches=10_000, random_state=0) for half in halves])
    return X.reshape(len(X), -1).astype(np.float64), np.repeat([1, 0, 1, 0], 10_000)


def source_code():
    """The tf-idf of each function in Python's standard library, its tests aside, and whether it is private."""
    texts, private = [], []
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if {"site-packages", "test", "tests", "idle_test"}.isdisjoint(path.parts):
            with warnings.catch_warnings(action="ignore"):
                nodes = ast.walk(ast.parse(path.read_bytes()))
            for node in (node for node in nodes if isinstance(node, ast.FunctionDef)):
                texts.append(ast.unparse(node.body))
                private.append(node.name.startswith("_"))
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts), np.array(private, np.int64)


def flights(step=1):
    """Every `step`th row of the example's table."""
    frame, late = runpy.run_path(str(ROOT / "examples" / "flights.py"))["load"]()
    return frame[::step], late.to_numpy(int)[::step]


def crossed_flights():
    """The flights' carrier, month, hour, origin and destination, with every pair of them, all one-hot."""
    frame, late = flights()
    frame = frame.assign(hour=frame["sched_dep_time"] // 100)
    codes = [frame[name].factorize()[0] for name in ("carrier", "month", "hour", "origin", "dest")]
    pairs = [1000 * first + second for k, first in enumerate(codes) for second in codes[:k]]
    return sp.csr_matrix(OneHotEncoder().fit_transform(np.column_stack(codes + pairs))), late
