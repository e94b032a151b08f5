import polars as pl
import pytest


@pytest.fixture(scope="session")
def save_run():
    """A function that writes a run as Parquet, or else as CSV."""

    def save(path, run):
        rows = len(run.inputs)
        columns = dict(zip(run.names + run.input_names, [*run.measured[:rows].T, *run.inputs.T], strict=True))
        frame = pl.DataFrame(columns | ({} if run.modes is None else {"mode": run.modes[:rows]}))
        frame.write_parquet(path, row_group_size=500) if path.suffix == ".parquet" else frame.write_csv(path)
        return path

    return save
