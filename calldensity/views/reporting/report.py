"""Putting the report together."""

import io
import platform
from base64 import b64encode
from datetime import date
from importlib.metadata import version
from os import PathLike
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from calldensity.estimates.result import Estimate
from calldensity.files import write_durably
from calldensity.tables import write_table
from calldensity.views.reporting import contents, figures
from calldensity.views.reporting.citing import cited_methods

_PACKAGES = ("calldensity", "numpy", "scipy", "pandas", "xarray", "matplotlib")


def report(estimate: Estimate, out: str | PathLike[str]) -> Path:
    """Write an estimate as one HTML file, with its plots, checks, effort, methods and versions.

    The file needs no network and holds no script, audio or listener's name, so it can be sent on.

    Parameters
    ----------
    estimate
        From `estimate`. The report's numbers are this estimate's own: nothing is drawn again.
    out
        A name that ends in .html. An earlier file of that name is replaced.
    """
    if not isinstance(estimate, Estimate):
        raise TypeError(
            f"report takes an Estimate, not a {type(estimate).__name__}: "
            "report(estimate(review, by='site'), 'report.html')."
        )
    path = check_report_path(out)
    printout, study, csv = estimate.printout(), contents.whole_study(estimate), io.StringIO()
    write_table(estimate.tidy(), csv)
    methods, references = cited_methods(estimate)
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    html = environment.get_template("report.html").render(
        title=printout.title,
        date=date.today(),
        seed=estimate.seed,
        estimates=printout.table,
        cautions=[note for note in printout.notes if note != estimate.methods()],
        study=contents.study_table(study) if study and estimate.by else None,
        csv=b64encode(csv.getvalue().encode("utf-8-sig")).decode(),
        overview=figures.overview(estimate),
        checks=contents.checks_table(estimate),
        diagnoses={name: figures.diagnoses(estimate, study, name) for name in estimate.fits},
        effort=contents.effort_table(estimate),
        methods=methods,
        references=references,
        call=contents.call(estimate),
        versions={"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
    )
    write_durably(path, html.encode())
    return path


def check_report_path(out: str | PathLike[str]) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is a web page: end its name in .html, unlike {path.name!r}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    return path
