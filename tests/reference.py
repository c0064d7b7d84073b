"""The definitions in docs/reference/methods.md, written out densely and with no regard for speed."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.spatial.distance import cdist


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


def kernel(counts, model, group=None, theta=None, degree=2, coef0=1.0, pca=0.97):
    groups = np.zeros(len(counts), int) if group is None else np.asarray(group)
    x = filled(counts, groups)
    p = x.mean(axis=0) / 2
    w, divisor = x - 2 * p, np.sum(2 * p * (1 - p))
    if model.endswith("pca"):
        vectors, roots, _ = np.linalg.svd(w, full_matrices=False)
        kept = np.argmax(np.cumsum(roots**2) >= (pca - 1e-12) * np.sum(roots**2)) + 1
        w = vectors[:, :kept] * roots[:kept]
    g, d = w @ w.T / divisor, cdist(w, w)
    formulas = {
        "rrpca": lambda: g,
        "poly": lambda: (g + coef0) ** degree,
        "rbf": lambda: np.exp(-(d**2) / theta**2),
        "gaussian": lambda: np.exp(-(d**2) / theta**2),
        "laplacian": lambda: np.exp(-cdist(x, x, "cityblock") / theta),
        "exponential": lambda: np.exp(-d / theta),
        "power": lambda: theta**d,
        "spherical": lambda: np.where(d < theta, 1 - 1.5 * d / theta + 0.5 * (d / theta) ** 3, 0),
        "spatial-linear": lambda: 1 - theta * d,
        "quadratic": lambda: 1 - theta * d**2,
    }
    return centred_within(formulas[model.removesuffix("-pca")](), groups)


def covariance_of(terms, matrices):
    """Each term is a pair: each record's row of S, and the relationship between the records."""
    return sum(s[np.ix_(part, part)] * k for (part, k), s in zip(terms, matrices, strict=True))


def joint_reml(y, x, terms, masks, starts=1):
    """-2 log L and each term's S = L L', by a general optimiser. `masks` mark the free entries of each L."""
    deviations = np.array([y[terms[0][0] == trait].std(ddof=1) for trait in range(len(masks[0]))])
    ends = np.cumsum([mask.sum() for mask in masks])[:-1]

    def factors(parameters):
        out = np.zeros(np.shape(masks))
        for factor, mask, own in zip(out, masks, np.split(parameters, ends), strict=True):
            factor[mask] = own
        return deviations[:, None] * out

    def objective(parameters):
        v = covariance_of(terms, [own @ own.T for own in factors(parameters)])
        v += 1e-6 * np.diag(deviations[terms[0][0]] ** 2)  # gpkit's floor, which is on the sample variance
        p = projection(x, v)
        slope, gradient = p - np.outer(p @ y, p @ y), []
        for (part, k), factor, mask in zip(terms, factors(parameters), masks, strict=True):
            members = np.eye(len(factor))[part]
            gradient.append((2 * deviations[:, None] * (members.T @ (slope * k) @ members @ factor))[mask])
        return minus2logl(y, x, v), np.concatenate(gradient)

    rng, first = np.random.default_rng(1), np.concatenate([0.6 * np.eye(len(mask))[mask] for mask in masks])
    options = {"ftol": 1e-14, "gtol": 1e-8, "maxiter": 3000}
    results = [
        minimize(
            objective,
            first + 0.3 * bool(start) * rng.normal(size=len(first)),
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
        for start in range(starts)
    ]
    best = min(results, key=lambda own: own.fun)
    return best.fun, [own @ own.T for own in factors(best.x)]


def tabular(parents, lines=None):
    """A, from each animal's sire and dam (-1 if unknown), with parents before their offspring.

    `lines` has the F of inbred lines, and 0 for the others.
    """
    a = np.zeros((len(parents) + 1,) * 2)
    for animal, (sire, dam) in enumerate(parents):
        a[animal, :animal] = a[:animal, animal] = (a[sire, :animal] + a[dam, :animal]) / 2
        a[animal, animal] = 1 + max(a[sire, dam] / 2, 0 if lines is None else lines[animal])
    return a[:-1, :-1]


def group_shares(parents, group):
    """Q, where an animal's unknown parents are in its group."""
    q = np.zeros((len(parents) + 1, max(group) + 1))
    for animal, pair in enumerate(parents):
        q[animal] = q[pair].mean(axis=0)
        q[animal, group[animal]] += (pair < 0).mean()
    return q[:-1]


def single_step(a, g, genotyped, group=None, weight=0.05):
    """H and Gw."""
    a22, group = a[np.ix_(genotyped, genotyped)], np.zeros(len(g)) if group is None else np.asarray(group)
    shift, slope = np.zeros(len(g)), np.zeros(len(g))
    for own in (group == name for name in set(group)):
        block = np.ix_(own, own)
        slope[own] = scale(a22[block]) / scale(g[block])
        shift[own] = a22[block].mean() - slope[own] * g[block].mean()
    blended = (1 - weight) * (
        shift * np.equal.outer(group, group) + np.sqrt(np.outer(slope, slope)) * g
    ) + weight * a22
    inverse = np.linalg.inv(a)
    inverse[np.ix_(genotyped, genotyped)] += np.linalg.inv(blended) - np.linalg.inv(a22)
    return np.linalg.inv(inverse), blended
