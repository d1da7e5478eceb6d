"""`everyclass serve` beside what a user would write: scikit-learn behind FastAPI.

    python benchmarks/serving.py TASK MODEL [--encoder NAME] [--requests 300]

TASK is a folder that tasks.py wrote, and MODEL was fitted on its train.parquet. The peer is a
forest of 100 trees, or with --encoder sentence-transformers and a logistic regression. Each server
gets one thread for its numerics, and is asked one row at a time on the loopback address.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

PEER = """
import socket, sys, fastapi, pandas, uvicorn
rows = pandas.read_parquet(sys.argv[1]).dropna(subset="label")
labels = rows.pop("label")
if sys.argv[2:]:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression
    encoder = SentenceTransformer(sys.argv[2], device="cpu")
    features = lambda rows: encoder.encode([row["text"] for row in rows])
    # Its speed does not depend on how many rows it has learnt from.
    model = LogisticRegression().fit(features(rows[:30].to_dict("records")), labels[:30])
else:
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    words = list(rows.select_dtypes(exclude="number"))
    columns = make_column_transformer((codes, words), remainder="passthrough")
    features = pandas.DataFrame
    model = make_pipeline(columns, RandomForestClassifier(100, random_state=0)).fit(rows, labels)
app = fastapi.FastAPI(openapi_url=None)

@app.post("/predict")
def predict(body: dict):
    shares = model.predict_proba(features(body["rows"]))
    names = model.classes_.tolist()
    return {"predictions": [
        {"prediction": names[row.argmax()], "probabilities": dict(zip(names, row.tolist()))}
        for row in shares
    ]}

listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
"""


def client(port, bodies):
    """The seconds that each request took. Any error ends the benchmark."""
    connection, seconds = http.client.HTTPConnection("127.0.0.1", port, timeout=120), []
    for body in bodies:
        started = time.perf_counter()
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
        seconds.append(time.perf_counter() - started)
        assert response.status == 200, answer
    connection.close()
    return seconds


def load(process, port, bodies, clients):
    """The latencies, requests a second, and the server's CPU for a request, in milliseconds."""
    started, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    with ThreadPoolExecutor(clients) as threads:
        parts = threads.map(lambda at: client(port, bodies[at::clients]), range(clients))
        latencies = 1000 * np.concatenate(list(parts))
    cpu = sum(process.cpu_times()[:2]) - cpu
    return latencies, len(bodies) / (time.perf_counter() - started), 1000 * cpu / len(bodies)


def measure(arguments, bodies, soak):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, stderr=pipe, text=True, env=os.environ | threads) as server:
        try:
            line = server.stderr.readline()
            while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", line)):
                print(line, end="", file=sys.stderr)
                line = server.stderr.readline() or sys.exit("The server did not start.")
            port, process = int(address[1]), psutil.Process(server.pid)
            client(port, bodies[:5])
            latencies, _, alone = load(process, port, bodies, 1)
            _, rate, together = load(process, port, bodies, 32)
            memory = process.memory_info().rss / 1e6
            for number in range(1, 5 if soak else 0):
                load(process, port, list(islice(cycle(bodies), soak // 4)), 32)
                size = process.memory_info().rss / 1e6
                print(f"After {number * soak // 4:,} more requests: {size:.0f} MB", flush=True)
        finally:
            server.kill()
    return {
        "one client: median, ms": np.median(latencies),
        "one client: 99th percentile, ms": np.quantile(latencies, 0.99),
        "one client: CPU a request, ms": alone,
        "32 clients: requests a second": rate,
        "32 clients: CPU a request, ms": together,
        "memory, MB": memory,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("model")
    parser.add_argument("--encoder", nargs=1, default=[])
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--soak", type=int, default=0, help="more requests, to watch the memory")
    given = parser.parse_args()
    rows = pd.read_parquet(given.task / "test.parquet").drop(columns="label")[: given.requests]
    records = json.loads(rows.to_json(orient="records"))
    bodies = [json.dumps({"rows": [row]}).encode() for row in records]
    ours = measure(["-m", "everyclass", "serve", given.model, "--port", 0], bodies, given.soak)
    peer = measure(["-c", PEER, given.task / "train.parquet", *given.encoder], bodies, 0)
    print("| | `serve` | peer | ratio |\n|---|---|---|---|")
    for name, value in ours.items():
        print(f"| {name} | {value:,.1f} | {peer[name]:,.1f} | {value / peer[name]:.2f} |")


if __name__ == "__main__":
    main()
