"""HTTP Request, and the Parallel Workflow Orchestrator."""

from typing import Any

from anabranch.formats.n8n.core.given import Given, Translated, unusual
from anabranch.formats.n8n.core.workflow import Node
from anabranch.nodes.n8n.needs import needs
from anabranch.nodes.n8n.orchestrator import REPLIES
from anabranch.nodes.n8n.requests import REDIRECTS, TIMEOUT
from anabranch.nodes.n8n.templates import is_template, secret

CREDENTIALS = {
    "httpBasicAuth": ("basic", "user:password"),
    "httpBearerAuth": ("bearer", "the token"),
    "httpHeaderAuth": ("header", "`Name: value`"),
    "httpQueryAuth": ("query", "name=value"),
}
"""An export has not even the name of a credential's header, so the secret holds that too."""


def http_request(node: Node) -> Translated:
    node.ignore("curlImport", "infoMessage")
    is_new, options = node.version >= 3, node.under("options")
    method = node.get("method" if is_new else "requestMethod", "GET")
    made = unusual(method=(method, "GET")) | {"url": node.url(node.get("url"))} | _auth(node)
    made |= _request(node, options) if is_new else _old_request(node, options, method)
    (options if is_new else node).only("allowUnauthorizedCerts", False)
    options.only("proxy", "")
    timeout = options.get("timeout", 0) or (TIMEOUT if is_new else 3_600_000)
    return Translated("n8n.http", made | unusual(timeout=(timeout, TIMEOUT)))


def _auth(node: Node) -> dict[str, Any]:
    way = node.fixed("authentication", "none")
    generic, predefined = node.fixed("genericAuthType", ""), node.fixed("nodeCredentialType", "")
    kind = {"genericCredentialType": generic, "predefinedCredentialType": predefined}.get(way)
    if kind is None and way != "none":
        kind = f"http{way[:1].upper()}{way[1:]}" if way.endswith("Auth") else way
    if not kind:
        return {}
    if kind not in CREDENTIALS:
        node.faults.append(f"credentials of the type {kind!r:.60}")
        return {}
    key, holds = CREDENTIALS[kind]
    return {"auth": {key: f"={secret(node.credential(kind, holds))}"}}


def _pairs(node: Node, rows: list[Given], key: str = "value") -> Any:
    """A mapping, unless a name is computed or repeated."""
    named = [(row.get("name"), row.get(key)) for row in rows]
    pairs = [(name, node.pair(name, it) if key == "value" else it) for name, it in named if name]
    names = [name for name, _ in pairs]
    if all(type(each) is str for each in names) and not is_template(names):
        if len(set(names)) == len(names):
            return dict(pairs)
    return [{"name": name, "value": value} for name, value in pairs]


def _part(node: Node, word: str, shown: bool) -> Any:
    """The query or the headers."""
    by_pairs = node.choice(f"specify{word}", "keypair", "json", when=shown) == "keypair"
    key = f"{word.lower().removesuffix('s')}Parameters"
    pairs = _pairs(node, node.rows(key, "parameters", when=shown and by_pairs))
    return node.json(node.get(f"json{word}", when=shown and not by_pairs)) or pairs


def _request(node: Node, options: Given) -> dict[str, Any]:
    node.only("provideSslCertificates", False)
    # Headers' names have no case, and credentials never follow a redirect to another origin.
    options.ignore("lowercaseHeaders", "webdavMethods")
    options.only("sendCredentialsOnCrossOriginRedirect", False)
    query = _part(node, "Query", node.flag("sendQuery"))
    arrays = options.choice("queryParameterArrays", "indices", "brackets", "repeat")
    response, batch = options.under("response", "response"), options.under("batching", "batch")
    read = response.choice("responseFormat", "autodetect", "json", "text", "file")
    redirect = options.under("redirect", "redirect")
    follows = redirect.flag("followRedirects", node.version >= 4)
    most = redirect.get("maxRedirects", REDIRECTS) or REDIRECTS
    pace = {"size": batch.get("batchSize", 50), "interval": batch.get("batchInterval", 1000)}
    return (
        unusual(query=(query, {}), headers=(_part(node, "Headers", node.flag("sendHeaders")), {}))
        | _body(node, node.flag("sendBody"))
        | unusual(
            arrays=(arrays if query else "indices", "indices"),
            repeats=(node.version >= 4.3 or not isinstance(query, list), True),
            read=(read, "autodetect"),
            into=(
                response.get("outputPropertyName", "data", when=read in ("file", "text")),
                "data",
            ),
            full=(response.flag("fullResponse"), False),
            never_error=(response.flag("neverError"), False),
            details=(node.version >= 4.5, False),
            redirects=(most if follows else 0, REDIRECTS),
            batch=(pace if "batching" in options else None, None),
            pages=(_pages(node, options), None),
        )
    )


def _pages(node: Node, options: Given) -> dict[str, Any] | None:
    given = options.under("pagination", "pagination")
    modes = ("updateAParameterInEachRequest", "responseContainsNextURL", "off")
    mode = given.choice("paginationMode", *modes)
    made: dict[str, Any] = {}
    for row in given.rows("parameters", "parameters", when=mode == modes[0]):
        part = {"qs": "query"}.get(kind := row.choice("type", "qs", "body", "headers"), kind)
        name = row.fixed("name", "")
        made.setdefault(part, {})[name] = node.pair(name, row.get("value"))
    made |= unusual(url=(node.url(given.get("nextURL", when=mode == modes[1])), ""))
    ends = ("responseIsEmpty", "receiveSpecificStatusCodes", "other")
    end = given.choice("paginationCompleteWhen", *ends)
    limited = given.flag("limitPagesFetched")
    rest = unusual(
        until=(given.get("completeExpression", when=end == "other"), ""),
        statuses=(str(given.get("statusCodesWhenComplete", when=end == ends[1])), ""),
        most=(given.get("maxRequests", 100) if limited else None, None),
        interval=(given.get("requestInterval", 0), 0),
    )
    given.ignore("maxRequests", "webhookNotice")
    if mode == "off" or "pagination" not in options:
        return None
    if end == "other" and not is_template(rest.get("until")):
        node.faults.append("pagination whose `completeExpression` is no expression")
    return made | rest


def _body(node: Node, shown: bool) -> dict[str, Any]:
    kinds = ("json", "form-urlencoded", "multipart-form-data", "binaryData", "raw")
    kind = node.choice("contentType", *kinds, when=shown)
    kind = kind if shown else None
    way = node.choice("specifyBody", "keypair", "json", "string", when=kind in kinds[:2])
    rows = node.rows("bodyParameters", "parameters", when=kind in kinds[:3] and way == "keypair")
    json, text, file = node.get("jsonBody"), node.get("body"), node.get("inputDataFieldName")
    content_type, files = node.get("rawContentType"), []
    for row in rows:
        row.ignore("inputDataFieldName", "value")
        if row.choice("parameterType", "formData", "formBinaryData") != "formData":
            files += [row] * (kind == "multipart-form-data")
    fields = _pairs(node, [row for row in rows if row not in files])
    match kind:
        case "json" if way == "keypair":
            return {"json_fields": fields} | unusual(dots=(node.version >= 4, True))
        case "json":
            return {"json": node.json(json)}
        case "form-urlencoded":
            return {"form": fields if way == "keypair" else node.form(text)}
        case "multipart-form-data":
            attached = _pairs(node, files, "inputDataFieldName")
            return {"multipart": fields} | unusual(files=(attached, {}))
        case "binaryData":
            return {"file": file}
        case "raw":
            return {"text": node.json(node.form(text))} | unusual(content_type=(content_type, ""))
    return {}


def _old_request(node: Node, options: Given, method: Any) -> dict[str, Any]:
    as_json = node.flag("jsonParameters")
    writes = method in ("PATCH", "POST", "PUT") or is_template(method)

    def part(word: str, shown: bool = True) -> Any:
        rows = node.rows(f"{word}ParametersUi", "parameter", when=shown and not as_json)
        text = node.get(f"{word}ParametersJson", when=shown and as_json)
        return node.json(text) or _pairs(node, rows)

    made = unusual(query=(part("query"), {}), headers=(part("header"), {}))
    kinds = {"json": "json", "raw": "text", "multipart-form-data": "multipart"}
    kind = kinds.get(options.choice("bodyContentType", *kinds, "form-urlencoded", when=writes))
    sends_file = node.flag("sendBinaryData", when=as_json and writes)
    files = node.fixed("binaryPropertyName", "data", when=sends_file)
    body = part("body", not sends_file and (writes or method == "DELETE"))
    if sends_file and kind == "multipart":
        listed = [each.strip().rpartition(":") for each in files.split(",")]
        made |= {"multipart": {}, "files": {name or "file": field for name, _, field in listed}}
    elif sends_file:
        made["file"] = files
    elif body and kind == "json" and not as_json:
        made |= {"json_fields": body, "dots": False}
    elif body:
        made[kind or "form"] = body
    read = node.choice("responseFormat", "json", "string", "file")
    pace = {"size": options.get("batchSize", -1), "interval": options.get("batchInterval", 0)}
    options.ignore("followAllRedirects")
    return made | unusual(
        content_type=(options.get("bodyContentCustomMimeType", when=writes), ""),
        arrays=("repeat" if options.flag("useQueryString") else "indices", "indices"),
        read=("text" if read == "string" else read, None),
        into=(node.get("dataPropertyName", "data", when=read != "json"), "data"),
        split=(options.flag("splitIntoItems") or read != "json", True),
        full=(options.flag("fullResponse"), False),
        never_error=(options.flag("ignoreResponseCode"), False),
        redirects=(REDIRECTS * options.flag("followRedirect", True), REDIRECTS),
        batch=(pace if pace["interval"] and pace["size"] != -1 else None, None),
    )


def orchestrator(node: Node) -> Translated:
    node.ignore("notice")
    mode = node.choice("executionMode", "simple", "simpleStructured", "manual", "fromInput")
    is_structured = mode == "simpleStructured"
    shares = node.flag("useGlobalAuth", when=is_structured)
    keys = ("globalAuth", "globalAuthHeaderName", "globalAuthValue")
    shared = _call_auth(node, node, shares, *keys, "globalUsername", "globalPassword")
    calls = []
    for row in node.rows("simpleWebhooks", "webhookValues", when=is_structured):
        keys = ("authentication", "authHeaderName", "authValue")
        own = _call_auth(node, row, not shares, *keys, "username", "password")
        calls.append(
            {"url": node.url(row.get("url"))}
            | unusual(
                name=(row.get("name"), ""),
                timeout=(row.get("timeout", 60), 60),
                auth=(shared or own, None),
                extra=(node.json(row.get("additionalData")), ""),
            )
        )
    for row in node.rows("workflowExecutions", "workflowValues", when=mode == "manual"):
        more = row.under("additionalSettings")
        calls.append(
            {"url": node.url(row.get("webhookUrl")), "data": node.json(row.get("inputData", "{}"))}
            | unusual(
                name=(row.get("executionName"), ""),
                timeout=(more.get("timeout", 60), 60),
                retries=(more.get("retryCount", 0), 0),
            )
        )
    urls, field = node.get("webhookUrls", when=mode == "simple"), node.get("workflowsField", None)
    sources = {"simple": {"urls": _lines(node, urls)}, "fromInput": {"field": field or "workflows"}}
    options = node.under("options")
    advanced = options.under("advanced")
    output = options.choice("resultAggregation", "array", "object", "merged", "items")
    made = sources.get(mode, {"calls": calls}) | unusual(
        pass_input=(node.flag("passInputData", True) and mode.startswith("simple"), False),
        stop_at_first=(not options.flag("continueOnFail", True), False),
        concurrency=(advanced.get("maxConcurrent", 0), 0),
        deadline=(advanced.get("globalTimeout", 300), 300),
        metadata=(advanced.flag("includeMetadata"), False),
    )
    made |= unusual(execute_once=(bool(node.raw.get("executeOnce")), False))
    if node.raw.get("retryOnFail"):
        node.faults.append("the setting `retryOnFail` (give each call a retry count instead)")
    given = {"name": node.name, "parameters": made, "into": REPLIES}
    if needs(node.name, made).javascript:
        given["workflow"] = {"name": node.workflow.name, "timezone": node.workflow.zone}
    sending = {"n8n.fanout": given}
    return Translated(
        "n8n.results",
        unusual(output=(output, "array")),
        before=[{"id": f"{node.name}: calls"} | sending],
    )


def _lines(node: Node, urls: Any) -> Any:
    if not isinstance(urls, str) or is_template(urls):
        return node.url(urls)
    return [node.url(line.strip()) for line in urls.splitlines() if line.strip()]


def _call_auth(node: Node, given: Given, shown: bool, *keys: str) -> dict[str, Any] | None:
    kind = given.choice(keys[0], "none", "header", "bearer", "basic", when=shown)
    header, value, user, password = given.get(keys[1], "X-API-Key"), *map(given.get, keys[2:])
    match kind:
        case "header":
            return {"header": header, "value": node.token(keys[2], value)}
        case "bearer":
            return {"bearer": node.token(keys[2], value)}
        case "basic":
            return {"user": user, "password": node.token(keys[4], password)}
    return None
