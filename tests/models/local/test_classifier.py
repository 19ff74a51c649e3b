import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from common import central_differences, make_data, truth
from sklgp import LocalApproxGPClassifier

X = make_data(150)[0]
Z = make_data(300, seed=1)[0]
KERNEL = ConstantKernel(4.0) * RBF(0.3)


def labels_at(rows, seed):
    return np.random.default_rng(seed).logistic(size=len(rows)) < 3 * (truth(rows) - 0.5)


@parametrize_with_checks([LocalApproxGPClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_fixed_kernel_gives_nearly_the_answers_of_scikit_learn():
    ours, theirs = (
        make(KERNEL, optimizer=None).fit(X, labels_at(X, 0))
        for make in (LocalApproxGPClassifier, GaussianProcessClassifier)
    )
    assert ours.kernel_ == KERNEL
    assert np.abs(ours.predict_proba(Z) - theirs.predict_proba(Z)).mean() < 0.02
    mean, variance = ours.latent_mean_and_variance(Z)
    assert_allclose(special.ndtr(mean / np.sqrt(variance + 1.702**2)), ours.predict_proba(Z)[:, 1])
    assert abs(ours.log_marginal_likelihood_value_ - theirs.log_marginal_likelihood_value_) < 1.5


def test_the_gradient_of_the_likelihood():
    model = LocalApproxGPClassifier(KERNEL, optimizer=None).fit(X[:60], labels_at(X[:60], 0))
    gradient = model.log_marginal_likelihood(KERNEL.theta, eval_gradient=True)[1]
    expected = central_differences(model.log_marginal_likelihood, KERNEL.theta)
    assert_allclose(gradient, expected, atol=0.01)


@pytest.mark.parametrize("multi_class", ["one_vs_rest", "one_vs_one"])
def test_three_named_classes_in_a_frame(multi_class):
    def chances(rows):
        return special.softmax(
            np.outer(truth(rows) - 0.5, [-3, 0, 3]) + np.array([0, 1, 0]), axis=1
        )

    def draw(rows):
        places = np.random.default_rng(2).random((len(rows), 1))
        return np.array(["a", "b", "c"])[(places > chances(rows).cumsum(axis=1)).sum(axis=1)]

    frame, queries = (pd.DataFrame(rows, columns=["east", "north"]) for rows in (X, Z))
    model = LocalApproxGPClassifier(multi_class=multi_class).fit(frame, draw(X))
    found = pickle.loads(pickle.dumps(model)).predict_proba(queries)
    assert log_loss(draw(Z), found) < log_loss(draw(Z), chances(Z)) + 0.12
    assert np.isfinite(model.log_marginal_likelihood(model.kernel_.theta))


def test_equal_labels_at_one_input_all_count():
    doses = np.repeat(np.arange(4.0), 50)[:, None]
    model = LocalApproxGPClassifier().fit(doses, doses[:, 0] > 1.5)
    assert_allclose(model.predict_proba(doses[::50])[:, 1], [0, 0, 1, 1], atol=0.05)
