"""The libraries that sklgp is measured against. Each runs only if it is installed."""

import functools
import importlib.metadata
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from measure import Row, Run, scores, timed
from problems import Split

PYTHON_PEERS = ("MuyGPyS", "GPBoost", "scikit-learn", "PyKrige", "verde", "SMT", "scikit-optimize")
R_PEERS = ("laGP", "tgp", "gstat", "ppmSuite")
_MUYGPYS_BATCH = 2000


@functools.cache
def version(peer: str) -> str:
    """Return a peer's version, or nothing if it is not installed."""
    if peer in PYTHON_PEERS:
        return next((found.version for found in importlib.metadata.distributions(name=peer)), "")
    if not shutil.which("Rscript"):
        return ""
    command = ["Rscript", "-e", f"cat(format(packageVersion('{peer}')))"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def muygpys(data: Split) -> dict[str, Row]:
    """Score MuyGPyS, with an exponential kernel and 50 exact neighbours."""
    if not version("MuyGPyS"):
        return {}
    from MuyGPyS.gp import MuyGPS, deformation, hyperparameter, kernels, noise
    from MuyGPyS.neighbors import NN_Wrapper
    from MuyGPyS.optimize import L_BFGS_B_optimize, batch, loss

    def fit_and_predict() -> tuple[np.ndarray, np.ndarray]:
        center = data.y.mean()
        training = (data.X, data.y - center)
        length = hyperparameter.Parameter(0.3, (0.01, 10))
        model = MuyGPS(
            kernels.Matern(
                hyperparameter.Parameter(0.5), deformation.Isotropy(deformation.l2, length)
            ),
            noise=noise.HomoscedasticNoise(1e-3),
            scale=hyperparameter.AnalyticScale(),
        )
        search = NN_Wrapper(data.X, 50, nn_method="exact", algorithm="kd_tree", n_jobs=1)
        # Its sample comes from the global generator.
        np.random.seed(0)  # noqa: NPY002
        sample = batch.sample_batch(search, _MUYGPYS_BATCH, len(data.X))
        cross, pairs, own, nearby = model.make_train_tensors(*sample, *training)
        model = L_BFGS_B_optimize(model, own, nearby, cross, pairs, loss_fn=loss.lool_fn)
        model = model.optimize_scale(pairs, nearby)
        means, variances = [], []
        for start in range(0, len(data.X_test), _MUYGPYS_BATCH):
            queries = data.X_test[start : start + _MUYGPYS_BATCH]
            rows = (np.arange(len(queries)), search.get_nns(queries)[0])
            cross, pairs, nearby = model.make_predict_tensors(*rows, queries, *training)
            system = (model.kernel(pairs), model.kernel(cross))
            means.append(model.posterior_mean(*system, nearby))
            variances.append(model.posterior_variance(*system))
        return center + np.concatenate(means), np.sqrt(np.concatenate(variances))

    seconds, result = timed(fit_and_predict)
    return {"MuyGPyS": scores(Run(seconds, *result), data)}


def gpboost(data: Split) -> dict[str, Row]:
    """Score GPBoost, whose kernel sees the first two columns. The rest are covariates."""
    if not version("GPBoost"):
        return {}
    from gpboost import GPModel

    terms, test_terms = (np.insert(X[:, 2:], 0, 1, axis=1) for X in (data.X, data.X_test))

    def fit_and_predict() -> dict[str, np.ndarray]:
        model = GPModel(
            gp_coords=data.X[:, :2],
            cov_function="exponential",
            gp_approx="vecchia",
            num_neighbors=20,
            num_parallel_threads=1,
        )
        model.fit(y=data.y, X=terms)
        return model.predict(gp_coords_pred=data.X_test[:, :2], X_pred=test_terms, predict_var=True)

    seconds, result = timed(fit_and_predict)
    return {"GPBoost": scores(Run(seconds, result["mu"], np.sqrt(result["var"])), data)}


def gpboost_latent(data: Split, likelihood: str) -> tuple[float, np.ndarray, np.ndarray]:
    """Return GPBoost's seconds, and the mean and variance of its latent field at the test rows."""
    from gpboost import GPModel

    def fit_and_predict() -> dict[str, np.ndarray]:
        model = GPModel(
            gp_coords=data.X,
            cov_function="matern",
            cov_fct_shape=1.5,
            likelihood=likelihood,
            gp_approx="vecchia",
            num_neighbors=20,
            matrix_inversion_method="iterative",
            num_parallel_threads=1,
        )
        options = {"cg_preconditioner_type": "fitc", "num_rand_vec_trace": 10}
        model.fit(y=data.y, X=np.ones((len(data.y), 1)), params=options)
        model.set_prediction_data(nsim_var_pred=50)
        return model.predict(
            gp_coords_pred=data.X_test,
            X_pred=np.ones((len(data.X_test), 1)),
            predict_var=True,
            predict_response=False,
        )

    seconds, result = timed(fit_and_predict)
    return seconds, result["mu"], result["var"]


def run_r(script: str, data: Split, *arguments: object) -> tuple[float, np.ndarray]:
    """Return the seconds that an R script reports for its work alone, and its result."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": data.X, "y": data.y, "queries": data.X_test}.items():
            np.savetxt(Path(folder, name), array)
        command = ["Rscript", Path(__file__).with_name(script), folder, *map(str, arguments)]
        return float(subprocess.check_output(command)), np.loadtxt(Path(folder, "result"))
