"""The reader of format 1, which is frozen: it rewrites the JSON as format 2, and knows none of today's classes.

Format 1 wrote {"record": a class's name, "fields": {...}}, and told torch's arrays from NumPy's.
"""

from typing import Any

_RENAMED = {  # Records whose fields are those of the stage.
    "Scaling": "scaling",
    "DenseGaussian": "dense gaussian",
    "FactorGaussian": "factor gaussian",
    "BlockFactors": "block factors",
    "ResidualModel": "residuals",
    "TableRepair": "table repair",
    "RecordingRepair": "recording repair",
    "TemporalBank": "temporal bank",
    "Spectrum": "spectrum",
    "Blend": "blend",
    "Intervals": "intervals",
    "Columns": "columns",
}
_LATER_ADDITIONS = "mixture", "kernel", "ranks", "bands", "waveform", "screen_targets"
_LARGEST_REPAIRED, _LARGEST_PLAIN = 12.0, 1e5  # where signals were clipped


def _stage(name: str, **content: Any) -> dict[str, Any]:
    return {"stage": name, **content}


def _plain(packed: Any) -> Any:
    """A value that holds only renamed records."""
    match packed:
        case list():
            return [_plain(each) for each in packed]
        case {"record": name, "fields": content}:
            return _stage(_RENAMED[name], **{key: _plain(each) for key, each in content.items()})
        case {"tensor": name, "dtype": dtype}:
            return {"array": name, "dtype": dtype}
        case dict():
            return {key: _plain(each) for key, each in packed.items()}
    return packed


def _entries(packed: dict[str, Any]) -> dict[str, Any]:
    return {key: _plain(value) for key, value in packed["dict"]}


def _head(arguments: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    def linear(name: str) -> dict[str, Any]:
        return _stage("linear", weight=weights[f"readout.{name}.weight"], bias=weights[f"readout.{name}.bias"])

    if arguments["readout"] == "mean":
        return _stage("mean head", hidden=linear("hidden"), output=linear("output"))
    own = {name: weights[f"readout.{name}"] for name in ("gain", "bias", "slope")}
    layers = {name: linear(name) for name in ("first", "second", "output")}
    return _stage("node head", **own, **layers, n_skip=arguments["n_skip"])


def _network(predictor: dict[str, Any]) -> dict[str, Any]:
    arguments, weights, graph = (
        _entries(predictor["model"]["fields"][key]) for key in ("arguments", "weights", "graph")
    )
    layers = range(len(arguments["hidden"]))
    return _stage(
        "network",
        front_end=0,
        spectrum=_plain(predictor["spectrum"]),
        alpha=predictor["alpha"],
        graph=_stage("dense graph" if "base" in graph else "factored graph", **graph),
        taps=[weights[f"layers.{layer}.taps"] for layer in layers],
        biases=[weights[f"layers.{layer}.bias"] for layer in layers],
        head=_head(arguments, weights),
    )


def _predictor(predictor: dict[str, Any], n_times: int | None) -> dict[str, Any]:
    kind, signals = predictor["signals"]["record"], _plain(predictor["signals"]["fields"])
    if kind == "RecordingSignals":
        front_end = _stage(
            "summaries", bank=signals["bank"], scaling=signals["summary_scaling"], factors=signals["factors"]
        )
    else:
        front_end = _stage("cells", largest=_LARGEST_REPAIRED if signals["repair"] else _LARGEST_PLAIN, n_times=n_times)
    ridges = [_stage("ridge", front_end=0, **_plain(each["fields"])) for each in predictor["readouts"]]
    return _stage(
        "predictor",
        repair=signals["repair"] or _stage("zero fill", scaling=signals["scaling"]),
        front_ends=[front_end],
        readouts=[_network(predictor), *ridges],
        blend=_plain(predictor["blend"]),
    )


def upgrade(description: dict[str, Any]) -> dict[str, Any]:
    predictor = dict(description["state"]["dict"])["_predictor"]["fields"]
    state = _entries({"dict": [pair for pair in description["state"]["dict"] if pair[0] != "_predictor"]})
    if description["kind"] == "classifier":
        targets = _stage("classes", labels=state["classes_"], prior=state["_prior"])
    else:
        targets = _stage("quantities", mean=state["_target_mean"], spread=state["_target_spread"])
    inputs = _stage(
        "inputs",
        n_features=state["n_features_in_"],
        feature_names=state.get("feature_names_in_", {}).get("labels"),
        **{name: state[f"_{name}"] for name in ("columns", "n_times", "channel_names", "sampling_rate")},
    )
    results = "gamma_sparse", "gamma_low_rank", "history", "held_out_score", "baseline_score"
    model = _stage(
        "model",
        inputs=inputs,
        targets=targets,
        predictor=_predictor(predictor, state["_n_times"]),
        intervals=_plain(predictor["intervals"]),
        training=_stage("training", **{name: state[f"{name}_"] for name in results}, seen=state["_seen"]),
        reading=state["_recipe"],
    )
    parameters = _entries(description["parameters"])
    parameters |= dict.fromkeys(_LATER_ADDITIONS, parameters["closed_form"])  # A published model stays one if refitted.
    return {"parameters": {"dict": list(map(list, parameters.items()))}, "model": model}
