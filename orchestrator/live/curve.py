"""The scaling curve so far, as an image."""

from base64 import b64encode
from io import BytesIO

import xarray as xr
from matplotlib.figure import Figure

from scalesweep.analysis.plots import plot_scaling


def curve_image(dataset: xr.Dataset) -> str:
    """A data: address. Raises InputError if the results make no curve."""
    figure = Figure(figsize=(5.2, 3.6), layout="constrained")
    plot_scaling(dataset, ax=figure.add_subplot())
    image = BytesIO()
    figure.savefig(image, format="svg")
    return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()
