"""The methods and fitted attributes that the two graphical lasso estimators share."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nilearn_glag._utils.linalg import compute_gaussian_losses, compute_partial_correlations
from nilearn_glag.connectome.subject_fit import SubjectFit
from nilearn_glag.connectome.summary import Provenance, build_results
from nilearn_glag.core.parameters import validate_coords
from nilearn_glag.core.regions import select_regions
from nilearn_glag.core.results import DEFAULT_TITLE
from nilearn_glag.core.typing import SubjectLike
from nilearn_glag.core.validation import as_scan_list, validate_scan
from nilearn_glag.covariance.fitting import get_warning_category
from nilearn_glag.covariance.inputs import scale_signals
from nilearn_glag.covariance.model_selection import build_problem, pool_problem
from nilearn_glag.derivatives.results import Results
from nilearn_glag.exceptions import RegionMismatchError

if TYPE_CHECKING:
    from nilearn_glag.reporting.page import Report


class BaseConnectomeEstimator(BaseEstimator):
    """An estimator whose attributes and methods derive from one frozen `SubjectFit`."""

    warm_start: bool

    def score(self, X: SubjectLike, y: None = None) -> float:
        """Return the mean log-likelihood of a standardized volume under the shared connectome.

        Parameters
        ----------
        X : scan or list of scans
            Joined to the fitted regions as in ``fit``: on their IDs or, without any, by position.
        y : None
            Ignored.

        Returns
        -------
        float
            The Gaussian log-likelihood per volume.

        Examples
        --------
        >>> from nilearn_glag import CollaborativeGraphicalLasso
        >>> from nilearn_glag.datasets.simulation import simulate_scans
        >>> train, test = simulate_scans()
        >>> CollaborativeGraphicalLasso(0.1).fit(train).score(test) < 0
        True
        """
        check_is_fitted(self)
        connectomes, ids = self.fit_.connectomes, self.fit_.scans[0].ids
        is_fitted = ~np.isnan(connectomes.shared_precision.diagonal())
        signals = []
        for number, values in enumerate(as_scan_list(X), 1):
            if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] != len(is_fitted):
                raise RegionMismatchError(  # scikit-learn's estimator checks require this wording.
                    f"X has {values.shape[1]} features, but {type(self).__name__} is expecting {len(is_fitted)} "
                    "features as input. Score scans with the regions that were fitted.",
                    code="region_count_mismatch",
                )
            scan = select_regions(validate_scan(values, f"Scan {number}"), ids or len(is_fitted), "the fitted regions")
            if not scan.present[is_fitted].all():
                raise RegionMismatchError(
                    f"Scan {number} has no signal in some fitted regions. Fit and score without those regions.",
                    code="missing_regions",
                )
            signals.append(scale_signals(scan.signals[:, is_fitted], connectomes.settings))
        covariances = pool_problem(build_problem(signals)).covariances
        loss = compute_gaussian_losses(covariances, connectomes.shared_precision[np.ix_(is_fitted, is_fitted)][None])[0]
        return float(-(loss + is_fitted.sum() * np.log(2 * np.pi)) / 2)

    def separate_partial_correlations(self, aligned: bool = True) -> np.ndarray:
        """Return each scan's connectome fitted alone, for measuring reliability.

        A joint fit makes scans agree by construction. These connectomes depend only on their scan and the parameters.

        Parameters
        ----------
        aligned : bool
            Whether to apply the alignment, which also raises agreement. With False, regions keep their labels.

        Returns
        -------
        ndarray of shape (scans, regions, regions)
            Partial correlations.

        Examples
        --------
        >>> from nilearn_glag import CollaborativeGraphicalLasso
        >>> from nilearn_glag.datasets.simulation import simulate_scans
        >>> CollaborativeGraphicalLasso(0.1).fit(simulate_scans()).separate_partial_correlations().shape
        (2, 20, 20)
        """
        check_is_fitted(self)
        fits = self.fit_.fit_scans_separately(aligned=True) if aligned else self.fit_.separate_fits
        for name, finding in fits.findings:
            warnings.warn(f"Separate fit of {name}: {finding.text}", get_warning_category(finding), stacklevel=2)
        return np.array(list(fits.connectomes.values()))

    def results(self, coords: ArrayLike | None = None, title: str = DEFAULT_TITLE) -> Results:
        """Return the fit as labeled tables, with its findings.

        The first call fits each scan alone and tests the sessions against each other. Later calls reuse both.

        Parameters
        ----------
        coords : array-like of shape (regions, 3) or DataFrame, optional
            Region coordinates in mm, which replace those of the fit.
        title : str
            The title of the report.

        Returns
        -------
        Results
            The type that `load_results` returns for a subject.

        Examples
        --------
        >>> from nilearn_glag import CollaborativeGraphicalLasso
        >>> from nilearn_glag.datasets.simulation import simulate_scans
        >>> CollaborativeGraphicalLasso(0.1).fit(simulate_scans()).results().sessions
        {'scan 1': [0], 'scan 2': [1]}
        """
        check_is_fitted(self)
        ids = self.fit_.alignment.region_ids
        positions = self.fit_.alignment.coords if coords is None else validate_coords(coords, ids)
        regions = pd.DataFrame(index=ids) if positions is None else pd.DataFrame(positions, ids, list("xyz"))
        return build_results(self.fit_, Provenance(title, type(self).__name__, dict(self._fit_parameters), regions))

    def generate_report(self, coords: ArrayLike | None = None, title: str = DEFAULT_TITLE) -> "Report":  # noqa: UP037
        """Return the self-contained HTML report.

        Parameters
        ----------
        coords : array-like of shape (regions, 3) or DataFrame, optional
            Region coordinates in mm, which the brain plots require.
        title : str
            The title of the report.

        Returns
        -------
        Report
            The page, whose text is ``html``.

        Examples
        --------
        >>> from nilearn_glag import CollaborativeGraphicalLasso
        >>> from nilearn_glag.datasets.simulation import simulate_scans
        >>> CollaborativeGraphicalLasso(0.1).fit(simulate_scans(1)).generate_report().save_as_html("report.html")
        """
        return self.results(coords, title).generate_report()

    def _get_initial_precisions(self) -> np.ndarray | None:
        return self.fit_.connectomes.precisions if self.warm_start and hasattr(self, "fit_") else None

    def _store_fit(self, fit: SubjectFit) -> None:
        """Set the fitted attributes, and issue a warning for each finding of a check that was run."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)  # An earlier fit may have had more attributes, such as informed_precision_.
        self.fit_: SubjectFit = fit
        self._fit_parameters: dict[str, object] = {"estimator": type(self).__name__} | {
            name: value if np.isscalar(value) else "given"
            for name, value in self.get_params(deep=False).items()
            if value is not None
        }

        connectomes, alignment = fit.connectomes, fit.alignment
        self.region_ids_, self.n_features_in_ = alignment.region_ids, alignment.n_regions
        indices = alignment.union_indices[:, : alignment.n_regions]
        self.remapping_ = np.where(indices < alignment.n_regions, indices, -1)
        self.pooled_, self.verdict_ = alignment.pooled, [*alignment.findings, *fit.findings]
        self.left_out_, self.repeated_scans_ = fit.excluded_regions, fit.duplicate_scans
        self.n_volumes_ = np.array([scan.kept.sum() for scan in fit.scans])
        self.n_censored_ = np.array([(~scan.kept).sum() for scan in fit.scans])
        self.effective_volumes_ = fit.effective_volumes

        self.precisions_ = np.moveaxis(connectomes.precisions, 0, -1)
        self.covariances_ = np.moveaxis(connectomes.covariances, 0, -1)
        self.partial_correlations_ = compute_partial_correlations(connectomes.precisions)
        self.shared_precision_ = connectomes.shared_precision
        self.shared_partial_correlation_ = compute_partial_correlations(connectomes.shared_precision)
        self.precision_, self.covariance_ = connectomes.precision_in_units, connectomes.covariance_in_units
        if fit.informed is not None:
            self.informed_precision_, self.template_weight_ = fit.informed.precision, fit.informed.weight
            self.informed_partial_correlation_ = compute_partial_correlations(fit.informed.precision)

        self.alpha_, self.shared_alpha_ = connectomes.alpha, connectomes.shared_alpha
        self.cv_results_ = connectomes.selection
        self.cv_scores_ = connectomes.selection.get("mean_test_score", np.empty(0))
        self.cv_alphas_ = connectomes.selection["alphas"] if self.cv_scores_.size else np.empty(0)
        convergence = connectomes.convergence
        self.converged_, self.duality_gap_ = convergence["converged"], convergence["duality_gap"]
        self.n_iter_, self.changes_ = convergence["n_iter"], np.array(convergence["changes"])
        for finding in fit.findings:
            if finding.severity != "unchecked":
                warnings.warn(finding.text, get_warning_category(finding), stacklevel=3)
