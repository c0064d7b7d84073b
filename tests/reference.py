"""The definitions in docs/methods.md, written out densely and with no regard for speed."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize


def filled(values, group):
    """Animals x markers, with each missing call at its population's mean, or else the overall mean."""
    frame = pd.DataFrame(values)
    return frame.fillna(frame.groupby(group).transform("mean")).fillna(frame.mean()).to_numpy()


def centred_within(matrix, group):
    same = np.equal.outer(group, group)
    centring = np.eye(len(group)) - same / same.sum(axis=1)
    return centring @ matrix @ centring


def relationship(counts, group=None, kind="vanraden", frequency=None):
    groups = np.zeros(len(counts), int) if group is None else np.asarray(group)
    x = filled(counts, groups) if frequency is None else np.where(np.isnan(counts), 2 * frequency, counts)
    p = x.mean(axis=0) / 2 if frequency is None else frequency
    q = 1 - p
    if kind == "dominance":
        w = np.select([counts == 0, counts == 1, counts == 2], [-2 * p**2, 2 * p * q, -2 * q**2], np.nan)
        w = filled(w, groups)
        matrix = w @ w.T / np.sum((2 * p * q) ** 2)
    elif kind == "standardized":
        w = (x - 2 * p) / np.sqrt(2 * p * q)
        matrix = w @ w.T / len(p)
    else:
        matrix = (x - 2 * p) @ (x - 2 * p).T / np.sum(2 * p * q)
    return matrix if group is None else centred_within(matrix, groups)


def scale(matrix, group=None):
    return centred_within(matrix, np.zeros(len(matrix)) if group is None else group).diagonal().mean()


def dummies(labels, drop_first=False):
    return pd.get_dummies(np.asarray(labels), drop_first=drop_first).to_numpy(float)


def design(frame, factors=(), covariates=()):
    blocks = [dummies(frame[name], drop_first=True) for name in factors]
    return np.column_stack([np.ones(len(frame)), *blocks, *(frame[name] for name in covariates)])


def projection(x, v):
    inverse = np.linalg.inv(v)
    return inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)


def minus2logl(y, x, v):
    return (
        (len(y) - x.shape[1]) * np.log(2 * np.pi)
        + np.linalg.slogdet(v)[1]
        + np.linalg.slogdet(x.T @ np.linalg.solve(v, x))[1]
        + y @ projection(x, v) @ y
    )


def reml(y, x, components, known=0.0):
    """The variances of V = known + sum(variance * component), by a general optimiser."""
    units = np.var(y) / np.array([own.diagonal().mean() for own in components])

    def objective(shares):
        v = known + np.tensordot(shares * units, components, 1)
        p = projection(x, v)
        gradient = [np.sum(p * own) - (p @ y) @ own @ (p @ y) for own in components]
        return minus2logl(y, x, v), units * gradient

    count = len(components)
    bounds = [(0, None)] * (count - 1) + [(1e-7, None)]
    options = {"ftol": 1e-15, "gtol": 1e-9}
    return units * minimize(objective, np.full(count, 1 / count), jac=True, bounds=bounds, options=options).x


def standard_errors(y, x, v, components):
    p = projection(x, v)
    working = np.column_stack([own @ p @ y for own in components])
    return np.sqrt(2 * np.linalg.inv(working.T @ p @ working).diagonal())


def blup(y, x, v, covariance, variance):
    """Values and reliabilities of effects with this covariance with the records, and this variance."""
    weights = covariance @ projection(x, v)
    return weights @ y, (weights * covariance).sum(axis=1) / variance


def fixed_effects(y, x, v):
    covariance = np.linalg.inv(x.T @ np.linalg.solve(v, x))
    return covariance @ x.T @ np.linalg.solve(v, y), np.sqrt(covariance.diagonal())
