"""A progress bar, for work that turns out to be long."""

import functools

from tqdm.auto import tqdm

progress = functools.partial(tqdm, delay=0.7, leave=False, disable=None)
