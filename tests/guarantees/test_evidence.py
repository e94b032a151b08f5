"""The sums behind the checks, against their definitions in double precision."""

import numpy as np
import pytest
import scipy.linalg
from support import random_plant, white_run

import certidyn as cd
from certidyn.guarantees.checks.gathering import gather
from certidyn.guarantees.proofs.robustness import UncertainMatrix
from certidyn.regression.statistics import Statistics


@pytest.mark.parametrize(("states", "noise", "level"), [(1, 1, 0), (3, 1, 1e6), (3, 1e-12, 20), (70, 1, 0)], ids=str)
def test_evidence_matches_its_definition_across_chunks(states, noise, level):
    count, rng = 4000, np.random.default_rng(states)
    run = white_run(random_plant(rng, states, 2, noise_cov=noise), count)
    table = np.column_stack([np.ones(count), run.states[:-1] + level, run.inputs, run.states[1:] + level])
    layout = cd.Linear().layout(run.channels)
    evidence = gather(np.split(table, [3500, 3501, 3503]), count, layout, Statistics.of(table, True))

    whitened, rank = table @ evidence.frame.forward, states + 3
    terms, residuals = whitened[:, :rank], whitened[:, rank:]
    batches = [part.T @ part for part in np.split(whitened, evidence.counts.cumsum()[:-1])]
    np.testing.assert_allclose(evidence.batches, batches, atol=0.02)
    np.testing.assert_allclose(evidence.powers[1], (residuals**4).sum(axis=0), rtol=1e-4)

    standard = (table[:, 1:rank] - table[:, 1:rank].mean(axis=0)) / table[:, 1:rank].std(axis=0)
    lags = range(1, 4 if states < 32 else 2)
    delayed = [np.pad(part, ((lag, 0), (0, 0)))[:count] for part in (residuals, standard[:, -2:]) for lag in lags]
    for probes, first in ((np.hstack(delayed), 0), (standard**2, evidence.probes["curvature"][0])):
        own, cleared = slice(first, first + probes.shape[1]), probes - terms @ np.linalg.lstsq(terms, probes)[0]
        np.testing.assert_allclose(evidence.information[own, own], cleared.T @ cleared, atol=0.1)
        score = cleared.T @ residuals
        for lag in lags if not first else ():  # Durbin and Watson's mean
            echo = rank * np.vdot(terms[lag:3072], terms[: 3072 - lag]) / np.vdot(terms[:3072], terms[:3072])
            score += echo / count * cleared.T @ cleared[:, (lag - 1) * states : lag * states]
        np.testing.assert_allclose(evidence.score[own], score, atol=0.05)


@pytest.mark.parametrize("centre", [0, 0.02 + 0.03j])
def test_a_large_uncertain_matrix_avoids_a_circle_exactly_below_its_peak_gain(centre):
    rng = np.random.default_rng(0)
    turn = 0.9 * np.array([[np.cos(0.4), -np.sin(0.4)], [np.sin(0.4), np.cos(0.4)]])  # between the points tried first
    A = scipy.linalg.block_diag(turn, random_plant(rng, 38, 1, 0.4).A)
    B, C = rng.standard_normal((40, 3)), rng.standard_normal((3, 40))
    points = centre + np.exp(1j * np.linspace(-np.pi, np.pi, 2000))
    peak = max(np.linalg.norm(C @ np.linalg.solve(point * np.eye(40) - A, B), 2) for point in points)
    assert UncertainMatrix(A, B, 0.99 * C / peak).avoids_circle(centre, 1)
    assert not UncertainMatrix(A, B, 1.01 * C / peak).avoids_circle(centre, 1)
