"""A loopback stand-in for W&B's server: enough for the real client to run, resume, sync and act as an agent."""

import gzip
import json
import re
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef" * 2 + "01234567"


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.views, self.artifacts, self.commands = [], [], [], []
        self.runs = defaultdict(lambda: {"history": {}, "files": [], "config": {}})
        self.delays = {}  # seconds, by a word in the path or the request
        self.env = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def answer(self, query, given):
        operation = re.search(r"(?:query|mutation)\s*(\w*)", query)[1]
        project = {"name": "plainloop", "entity": {"name": "lab"}}
        if operation == "UpsertBucket":
            run_id = given.get("name") or given["id"]
            run = self.runs[run_id]
            run |= {key: value for key, value in given.items() if value and key != "config"}
            run["config"] |= {key: item["value"] for key, item in json.loads(given.get("config") or "{}").items()}
            return {"upsertBucket": {"bucket": {"id": run_id, "name": run_id, "project": project}}}
        if operation == "RunResumeStatus" and (run := self.runs.get(given["name"])):
            tail = json.dumps([json.dumps(row) for row in list(run["history"].values())[-1:]])
            bucket = {"id": given["name"], "name": given["name"], "historyTail": tail, "eventsTail": "[]"}
            bucket |= {"historyLineCount": len(run["history"]), "eventsLineCount": 0, "logLineCount": 0}
            return {"model": {"bucket": bucket | {"config": "{}", "summaryMetrics": "{}", "wandbConfig": '{"t": 1}'}}}
        if operation == "CreateRunFiles":
            self.runs[given["run"]]["files"] += given["files"]
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "Viewer" in operation or "viewer" in query:
            user = {"id": "user", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}
            return {"viewer": user}
        if operation == "ArtifactType":
            return {"project": {"artifact": None}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "eartbeat" in operation:
            commands, self.commands = self.commands, []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "sweep(" in query:
            sweep = {"id": "sweep", "name": "sweep", "state": "RUNNING", "config": self.sweep, "runs": {"edges": []}}
            return {"project": {"sweep": sweep}}
        if operation == "CreateArtifact":
            self.artifacts.append(given["input"]["artifactCollectionName"])
            sequence = {"latestArtifact": None}
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": sequence}}}
        if operation == "UpsertView2":
            self.views.append(given)
            return {"upsertView": {"view": {"id": "view", "name": given["name"]}, "inserted": True}}
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append(body)
        time.sleep(sum(delay for word, delay in self.server.delays.items() if word in self.path + str(body)))
        answer = {}
        if self.path.endswith("graphql"):
            request = json.loads(body)
            answer = {"data": self.server.answer(request["query"], request.get("variables") or {})}
        elif self.path.endswith("file_stream"):
            run, request = self.server.runs[self.path.split("/")[-2]], json.loads(body)
            files = request.get("files") or {}
            if history := files.get("wandb-history.jsonl"):
                run["history"] |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
            if summary := files.get("wandb-summary.json"):
                run["summary"] = json.loads(summary["content"][-1])
            if request.get("complete"):
                run["exitcode"] = request.get("exitcode")
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        pass
