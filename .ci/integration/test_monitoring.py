"""The files of sample-app/deploy, against a real Prometheus and two samples that have a pod's configuration."""
import json
import re
import shutil
import struct
import unittest
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from support import ROOT, FakeGpu, Process, eventually, http, java, new_folder, run

DEPLOY = ROOT / "sample-app/deploy"
REQUESTS = 6
# The sample has no spill groups and no models. MonitoringFilesTests checks the names of their series.
UNUSED_SERIES = "cuda_pool_(spill_group|model)_"
UNRAISED_ALERTS = {"CudaPoolThrashing", "CudaPoolModelFailing", "CudaPoolModelWaiting", "CudaPoolReplaysStopped"}


def png(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    return (b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
            + chunk(b"IDAT" + zlib.compress(bytes(side * (1 + 3 * side)))) + chunk(b"IEND"))


class Sample(Process):
    """Of a pod's settings, only the addresses and the ports are replaced."""

    def __init__(self, *arguments, **environment):
        variable = re.search(r"name: (\w+)\s+value: file:/config/", (DEPLOY / "kubernetes/deployment.yml").read_text())
        super().__init__(java(17, "-Xmx1g", "-jar", ROOT / "sample-app/target/sample-app.jar",
                              "--server.address=127.0.0.1", "--server.port=0",
                              "--management.server.address=127.0.0.1", "--management.server.port=0",
                              "--cuda.pool.tenants.batch.limit=50%", *arguments),
                         **{variable[1]: f"file:{DEPLOY}/kubernetes/"}, **environment)
        self.port = self.management_port = None

    def await_ready(self):
        self.port, self.management_port = (self.await_line(r"started on port (\d+) ", nth)[1] for nth in [1, 2])
        eventually("readiness", lambda: self.probe("readiness") == 200)

    def probe(self, kind):
        path = re.search(kind + r"Probe:\s+httpGet:\s+path: (\S+)\s+port: http\n",
                         (DEPLOY / "kubernetes/deployment.yml").read_text())[1]
        return http(self.port, path)[0]

    def blur(self, side):
        return http(self.port, "/blur?radius=1", "POST", png(side), accept="*/*")[0]

    def waiting(self):
        return json.loads(http(self.management_port, "/actuator/cudapool/0")[1])["waiting"]


class Prometheus(Process):

    def __init__(self, pods):
        folder = new_folder("prometheus")
        targets = [{"targets": [f"127.0.0.1:{sample.management_port}"], "labels": {"namespace": "test", "pod": name}}
                   for name, sample in pods.items()]
        path = re.search(r"metrics_path: (\S+)", (DEPLOY / "prometheus/prometheus.yml").read_text())[1]
        (folder / "config.yml").write_text(json.dumps({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(DEPLOY / "prometheus/alerts.yml")],
            "scrape_configs": [{"job_name": "sample-app", "metrics_path": path, "static_configs": targets}]}))
        super().__init__(["prometheus", "--config.file=config.yml", "--storage.tsdb.path=data",
                          "--web.listen-address=127.0.0.1:0"], folder)
        self.port = self.await_line(r'msg="Listening on".* address=127.0.0.1:(\d+)')[1]
        self.await_line("Server is ready")

    def api(self, path, **parameters):
        status, body = http(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        if status != 200:
            raise AssertionError(f"Prometheus refused {path} {parameters}: {body}")
        return json.loads(body)["data"]

    def query(self, expression):
        """The labels of the series that have a number."""
        return [series["metric"] for series in self.api("query", query=expression)["result"]
                if series["value"][1] not in ["NaN", "+Inf", "-Inf"]]

    def pods(self, expression):
        return {labels["pod"] for labels in self.query(expression)}


class MonitoringTests(unittest.TestCase):

    def test_rules_pass_their_unit_tests(self):
        run(["promtool", "check", "rules", "--lint-fatal", "alerts.yml"], DEPLOY / "prometheus")
        run(["promtool", "test", "rules", "alerts-test.yml"], DEPLOY / "prometheus")

    def test_scrape_configuration_is_valid(self):
        # Debian's Prometheus has no Kubernetes discovery, so that part is left out.
        folder = shutil.copytree(DEPLOY / "prometheus", new_folder("config") / "copy")
        config = folder / "prometheus.yml"
        config.write_text(re.sub(r" *kubernetes_sd_configs:\s+- role: pod\n", "", config.read_text()))
        run(["promtool", "check", "config", config])

    def test_adapter_asks_a_prometheus_that_may_scrape_the_pods(self):
        url = re.search(r"url: http://[\w-]+\.([\w-]+)\.svc", (DEPLOY / "prometheus/adapter-values.yml").read_text())
        self.assertIn(f"kubernetes.io/metadata.name: {url[1]}\n",
                      (DEPLOY / "kubernetes/network-policy.yml").read_text())

    def test_pod_without_a_gpu_fails_to_start(self):
        with Sample(CUDA_VISIBLE_DEVICES="") as sample:
            self.assertRegex(sample.finish(1), "(?s)APPLICATION FAILED TO START.*NVIDIA driver")

    def test_every_alert_is_raised_and_every_query_has_data(self):
        gpu = FakeGpu()
        with Sample("--cuda.pool.driver=simulated") as healthy, \
                Sample("--cuda.pool.limit=24MiB", "--cuda.pool.acquire-timeout=5m",
                       "--cuda.pool.leak-detection.mode=all", "--cuda.pool.leak-detection.threshold=1s",
                       **gpu.environment) as troubled:
            for sample in [healthy, troubled]:
                sample.await_ready()
                self.check_ports(sample)
            with Prometheus({"healthy": healthy, "troubled": troubled}) as prometheus:
                eventually("both scrapes", lambda: len(prometheus.pods("cuda_pool_waiting")) == 2)
                self.assertEqual(prometheus.query("ALERTS"), [])
                self.assertEqual([healthy.blur(64) for _ in range(REQUESTS)], [200] * REQUESTS)
                raised = self.overload(troubled, gpu, prometheus) | self.break_device(troubled, gpu, prometheus)
                rules = {rule["name"] for group in prometheus.api("rules")["groups"] for rule in group["rules"]}
                self.assertEqual(raised, rules - UNRAISED_ALERTS)
                # A scope's timer appears with its first use, and a rate needs it to rise after a scrape.
                eventually("a rate of scopes", lambda: healthy.blur(64) == 200
                           and prometheus.query("rate(cuda_pool_scope_seconds_count[10m]) > 0"))
                self.check_dashboard(prometheus)
                self.check_autoscaler_metric(prometheus)
            self.assertEqual(healthy.probe("liveness"), 200)
            self.assertIn("Graceful shutdown complete", healthy.terminate())

    def check_ports(self, sample):
        self.assertEqual([sample.probe(kind) for kind in ["startup", "readiness", "liveness"]], [200] * 3)
        self.assertEqual(http(sample.port, "/actuator/cudapool")[0], 404)
        self.assertEqual(http(sample.management_port, "/actuator/cudapool/all/empty-cache", "POST")[0], 405)

    def await_alerts(self, prometheus, *names):
        for name in names:
            pods = eventually(name, lambda name=name: prometheus.pods(f'ALERTS{{alertname="{name}"}}'))
            self.assertEqual(pods, {"troubled"})
        return set(names)

    def overload(self, sample, gpu, prometheus):
        """One image of 22.9 MiB hangs in its kernel, which fills the pool and makes the others wait."""
        gpu.hold.touch()
        with ThreadPoolExecutor(REQUESTS) as clients:
            try:
                statuses = clients.map(sample.blur, [1000] * REQUESTS)
                eventually("waiters", lambda: sample.waiting() == REQUESTS - 1)
                raised = self.await_alerts(prometheus, "CudaPoolNearlyFull", "CudaPoolWaiting", "CudaPoolLeaks")
                self.assertEqual([sample.probe(kind) for kind in ["readiness", "liveness"]], [200, 200])
            finally:
                gpu.hold.unlink()
            self.assertEqual(list(statuses), [200] * REQUESTS)
        return raised

    def break_device(self, sample, gpu, prometheus):
        gpu.fault.touch()
        self.assertEqual(sample.blur(64), 503)
        eventually("liveness to fail", lambda: sample.probe("liveness") == 503)
        self.assertEqual(sample.blur(64), 503)
        return self.await_alerts(prometheus, "CudaPoolDeviceFailed", "CudaPoolRefusing")

    def check_dashboard(self, prometheus):
        text = (DEPLOY / "grafana/dashboard.json").read_text()
        dashboard = json.loads(re.sub(r"\$(job|instance)", ".+", text).replace("$__rate_interval", "10m"))
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        self.assertEqual(len(queries), text.count('"expr"'))
        empty = [query for query in queries if not prometheus.query(query)]
        self.assertEqual(empty, [query for query in queries if re.search(UNUSED_SERIES, query)])
        choices = {}
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
                choices[label] = len(prometheus.api(f"label/{label}/values", **{"match[]": series}))
        self.assertEqual(choices, {"job": 1, "instance": 2})

    def check_autoscaler_metric(self, prometheus):
        """Fills in the adapter's query as the adapter would."""
        rule = dict(re.findall(r"(\w+Query): (.+)", (DEPLOY / "prometheus/adapter-values.yml").read_text()))
        metric = re.search(r"metric:\s+name: (\S+)", (DEPLOY / "kubernetes/autoscaler.yml").read_text())[1]
        self.assertEqual({labels["__name__"] for labels in prometheus.query(rule["seriesQuery"])}, {metric})
        query = (rule["metricsQuery"].replace("<<.Series>>", metric).replace("<<.GroupBy>>", "pod")
                 .replace("<<.LabelMatchers>>", 'namespace="test",pod=~"healthy|troubled"'))
        self.assertEqual(prometheus.pods(query + " > 0"), {"troubled"})
        self.assertEqual(prometheus.pods(query + " == 0"), {"healthy"})
