"""Dagonizer documents in few words. A placement's @id is its name."""

import json

import case_nodes

from anabranch import load

NODE, DAG = "urn:test:node:", "urn:test:dag:"


def dag(*placements, name="m", entrypoints=None, context=None):
    """It has the terminals `end` and `bad`, and starts at its first placement."""
    ends = [terminal("end"), terminal("bad", "failed")]
    return {
        "@context": context or {},
        "@id": DAG + name,
        "@type": "DAG",
        "name": name,
        "version": "1",
        "entrypoints": entrypoints or {"main": placements[0]["@id"]},
        "nodes": [*placements, *ends],
    }


def placement(kind, name, to=None, ports=("success",), **fields):
    outputs = dict.fromkeys(ports, to) if isinstance(to, str) else to
    return {"@id": name, "@type": kind, "name": name, **fields} | (
        {"outputs": outputs} if to else {}
    )


def terminal(name, outcome="completed"):
    return placement("TerminalNode", name, outcome=outcome)


def single(name, node, to="end", **fields):
    return placement("SingleNode", name, to, node=NODE + node, **fields)


def embed(name, reference, to=None, **fields):
    to = to or {"success": "end", "error": "bad"}
    return placement("EmbeddedDAGNode", name, to, ("success", "error"), dag=reference, **fields)


def scatter(name, body, to="join", source="items", **fields):
    body = {"node": NODE + body} if isinstance(body, str) else body
    ports = ("all-success", "partial", "all-error", "empty")
    return placement("ScatterNode", name, to, ports, source=source, body=body, **fields)


def gather(sources, to=None, name="join", policy=None, **settings):
    to = to or {"success": "end", "error": "bad", "empty": "end"}
    sources = sources if isinstance(sources, dict) else {each: {} for each in sources}
    fields = {"sources": sources, "gather": settings} | ({"policy": policy} if policy else {})
    return placement("GatherNode", name, to, ("success", "error", "empty"), **fields)


def loaded(folder, *documents, app=(), **options):
    (file := folder / "bundle.jsonld").write_text(json.dumps(documents, indent=1))
    return load(file, [case_nodes, *app], **options)
