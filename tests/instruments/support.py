"""Simulated qPCR plates and NanoString lanes, and a published sum that scores them."""

import gzip
import io
import tarfile

import numpy as np
import pandas as pd

from concord_contracts.instruments import NEGATIVES, POSITIVES

TARGETS = [f"GENE{n:02}" for n in range(1, 17)]
REFERENCES = ["REF1", "REF2", "REF3"]
WEIGHTS = pd.Series(np.random.default_rng(0).normal(0, 1, 16).round(2), TARGETS)
DELTA_CT = {"name": "delta-ct", "reference_genes": REFERENCES}


def expression(count, seed, prefix="P"):
    """Log2 levels of four co-expressed groups of targets, with each sample's amount of RNA."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(rng.normal(0, 1.1, (count, 4)), 4, axis=1)
    targets = np.linspace(-5, 0, 16) + groups + rng.normal(0, 0.6, (count, 16))
    references = np.array([-1, 0, 1]) + rng.normal(0, 0.15, (count, 3))
    levels = np.hstack([targets, references]) + rng.normal(0, 0.6, (count, 1))
    samples = pd.Index([f"{prefix}{n:03}" for n in range(count)], name="sample")
    return pd.DataFrame(levels, samples, TARGETS + REFERENCES)


def wells(levels, seed=0):
    """A plate of triplicates, with a clean no-template control for each gene."""
    cts = (24 - levels).stack().repeat(3)
    cts += np.random.default_rng(seed).normal(0, 0.08, len(cts))
    plate = cts.round(3).astype(object).rename_axis(["sample", "target"]).reset_index(name="Ct")
    controls = pd.DataFrame({"sample": "NTC", "target": levels.columns, "Ct": "Undetermined"})
    return pd.concat([plate, controls], ignore_index=True)


def quantstudio(plate):
    rows = [
        f"{n}\tfalse\t{sample}\t{target}\t{'NTC' if sample == 'NTC' else 'UNKNOWN'}\t{ct}\t0.2\n"
        for n, (sample, target, ct) in enumerate(plate.to_numpy(), 1)
    ]
    return (
        "* Block Type = 384-Well Block\n* Chemistry = TAQMAN\n\n[Sample Setup]\n"
        "Well\tSample Name\tTarget Name\n1\tP\tG\n\n[Results]\n"
        f"Well\tOmit\tSample Name\tTarget Name\tTask\tCT\tCt Threshold\n{''.join(rows)}"
        "\nAnalysis Type = Singleplex\n"
    )


def counts(levels):
    """Raw counts of lanes with good controls."""
    frame = np.exp2(levels + 12).round()
    frame[list(POSITIVES)] = [round(250 * fm + 8) for fm in POSITIVES.values()]
    frame[list(NEGATIVES)] = [5, 9, 12, 7, 8, 4, 10, 9]
    return frame.astype(int)


def code_class(probe):
    classes = {"POS": "Positive", "NEG": "Negative", "REF": "Housekeeping"}
    return classes.get(probe[:3], "Endogenous")


def rcc(lane, counted=550, density=0.8):
    """The text of the RCC file for one row of `counts`."""
    rows = "".join(f"{code_class(probe)},{probe},NM_0.1,{n}\n" for probe, n in lane.items())
    return (
        "<Header>\nFileVersion,1.7\n</Header>\n\n"
        f"<Sample_Attributes>\nID,{lane.name}\nOwner,\n</Sample_Attributes>\n\n"
        f"<Lane_Attributes>\nID,4\nFovCount,555\nFovCounted,{counted}\n"
        f"BindingDensity,{density}\n</Lane_Attributes>\n\n"
        f"<Code_Summary>\nCodeClass,Name,Accession,Count\n{rows}</Code_Summary>\n\n"
        "<Messages>\n</Messages>\n"
    )


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, text in files.items():
            content, member = gzip.compress(text.encode()), tarfile.TarInfo(f"{name}.gz")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def lanes_tar(path, frame):
    return write_tar(path, {f"{name}.RCC": rcc(lane) for name, lane in frame.iterrows()})


def relative(levels):
    return levels[TARGETS].sub(levels[REFERENCES].mean(axis=1), axis=0)


def lock_sum(registry, folder, reference, transform, name="sum", **keys):
    """Lock the weighted sum of the targets, cut at its usual value."""
    examples = relative(expression(5, 9))
    examples.assign(score=examples @ WEIGHTS).rename_axis("sample").to_csv(folder / "examples.csv")
    WEIGHTS.rename_axis("feature").rename("coefficient").to_csv(folder / "weights.csv")
    cut = float(np.linspace(-5, 0, 16) @ WEIGHTS)
    study = {
        "name": name,
        "method": "imported-linear",
        "intended_use": "SIMULATED risk",
        "params": {
            "coefficients": folder / "weights.csv",
            "examples": folder / "examples.csv",
            "link": "identity",
            "score": "risk",
            "higher": "more risk",
            "favourable": "low",
        },
        "cohorts": {"reference": {"expression": reference, "transform": transform, **keys}},
        "thresholds": {"cuts": [cut], "calls": ["low", "high"]},
    }
    return registry.lock(registry.train(study).ref, reason="test")


def assert_replays(registry):
    replay = registry.audit_replay()
    assert replay.identical == replay.results > 0
