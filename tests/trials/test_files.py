"""A run's entry says which file it came from."""

import hashlib
import json

from tests.support import sql
from tests.trials.support import samples


def test_a_run_records_its_files_digest_and_how_it_was_read(registry, store, tmp_path):
    path = tmp_path / "run.tsv"
    samples().to_csv(path, sep="\t")
    registry.trial_assign("T", path)
    ((private,),) = sql(store / "records.db", "SELECT private FROM entries WHERE kind = 'run'")
    assert json.loads(private)["files"] == [
        {
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
            "format": "delimited text",
            "separator": "\t",
            "orientation": "samples as rows",
            "id_column": 1,
            "samples": 6,
        }
    ]
