"""New applications build and run with each build tool, Boot line, Java version and web stack."""
import json
import re
import unittest
import zipfile

from builds import BOOT_3, BOOT_4, OLDEST_BOOT, await_report, gradle_jar, maven_jar
from support import FakeGpu, Process, http, java, new_folder, run

MVC, WEBFLUX, NO_WEB = "mvc", "webflux", "no web"
CONTEXTS = {MVC: "AnnotationConfigServletWebServerApplicationContext",
            WEBFLUX: "AnnotationConfigReactiveWebServerApplicationContext",
            NO_WEB: "AnnotationConfigApplicationContext"}
MVC_JARS = "spring-webmvc|tomcat-embed-core|jakarta.servlet|jetty|undertow"
WEBFLUX_JARS = "spring-webflux|reactor|netty"
FOREIGN_JARS = {MVC: WEBFLUX_JARS, WEBFLUX: MVC_JARS, NO_WEB: f"spring-web|{MVC_JARS}|{WEBFLUX_JARS}"}
TEST_JARS = "junit|spring-test|spring-boot-test|assertj|mockito"

LOG = """Thread,Time,Action,Pointer,Size,Stream
1,09:30:00.000120,allocate,0x1000,1048576,0x0
1,09:30:00.000480,free,0x1000,1048576,0x0
"""


class AdoptionTests(unittest.TestCase):

    def test_maven_boot_4_java_17_mvc(self):
        jar = maven_jar(BOOT_4, 17, "spring-boot-starter-webmvc", aot=True)
        self.check_app(jar, BOOT_4, 17, MVC)
        self.check_app(jar, BOOT_4, 17, MVC, aot=True)
        self.check_cds(jar, 17)
        self.check_jar_mode(jar, 17)

    def test_maven_boot_3_java_25_webflux(self):
        jar = maven_jar(BOOT_3, 25, "spring-boot-starter-webflux", aot=True)
        self.check_app(jar, BOOT_3, 25, WEBFLUX)
        self.check_app(jar, BOOT_3, 25, WEBFLUX, aot=True)

    def test_maven_boot_4_java_25_no_web(self):
        jar = maven_jar(BOOT_4, 25)
        self.check_app(jar, BOOT_4, 25, NO_WEB)
        self.check_natives_load(jar, 25)

    def test_gradle_plugin_boot_3_java_17_mvc(self):
        jar = gradle_jar(BOOT_3, 17, "spring-boot-starter-web", versions="plugin")
        self.check_app(jar, BOOT_3, 17, MVC)
        self.check_jar_mode(jar, 17)

    def test_gradle_platform_boot_4_java_25_webflux(self):
        jar = gradle_jar(BOOT_4, 25, "spring-boot-starter-webflux", versions="platform")
        self.check_app(jar, BOOT_4, 25, WEBFLUX)

    def test_gradle_platform_oldest_boot_java_17_no_web(self):
        jar = gradle_jar(OLDEST_BOOT, 17, versions="platform")
        self.check_app(jar, OLDEST_BOOT, 17, NO_WEB)
        self.check_natives_load(jar, 17)

    def test_gradle_named_versions_boot_4_java_17_no_web(self):
        jar = gradle_jar(BOOT_4, 17, "spring-boot-starter-actuator", versions="named")
        self.check_app(jar, BOOT_4, 17, NO_WEB)

    def test_gradle_without_a_version_for_the_actuator_is_told_the_remedy(self):
        jar = gradle_jar(BOOT_4, 17, "spring-boot-starter-webmvc", versions="named")
        output = run(java(17, "-jar", jar), status=1)
        self.assertIn(f"has Spring Boot {BOOT_4} but the actuator of {OLDEST_BOOT}", output)
        self.assertIn(f"add spring-boot-starter-actuator:{BOOT_4}", output)

    def check_app(self, jar, boot, version, stack, aot=False):
        self.check_libraries(jar, boot, stack)
        with Process(java(version, f"-Dspring.aot.enabled={json.dumps(aot)}", "-jar", jar)) as app:
            report = await_report(app)
            self.assertEqual("Starting AOT-processed" in app.output(), aot)
            context = CONTEXTS[stack].removeprefix("AnnotationConfig") if aot else CONTEXTS[stack]
            expected = {"intact": True, "driver": "simulated", "boot": boot, "java": version, "context": context}
            self.assertEqual({key: report[key] for key in expected}, expected)
            if stack == NO_WEB:
                app.finish()
            else:
                self.check_actuator(report["port"])
                app.terminate()

    def check_libraries(self, jar, boot, stack):
        with zipfile.ZipFile(jar) as archive:
            names = re.findall(r"^BOOT-INF/lib/(.+)\.jar$", "\n".join(archive.namelist()), re.MULTILINE)
        of_boot = [name for name in names if name.startswith("spring-boot-")]
        self.assertEqual({name.rsplit("-", 1)[1] for name in of_boot}, {boot}, of_boot)
        self.assertEqual([name for name in names if re.match(f"{FOREIGN_JARS[stack]}|{TEST_JARS}", name)], [])

    def check_actuator(self, port):
        def call(path, method="GET"):
            status, body = http(port, "/actuator/" + path, method)
            self.assertEqual(status, 200, f"{method} {path}: {body}")
            return json.loads(body)

        def meter(name):
            return call(f"metrics/cuda.pool.{name}?tag=kind:device")["measurements"][0]["value"]

        pools = call("cudapool")
        self.assertEqual((pools["driver"], pools["total"]["usedBytes"]), ("simulated", 4096))
        self.assertEqual(call("cudapool/0")["limitBytes"], 512 << 20)
        self.assertEqual((meter("memory.used"), meter("allocations")), (4096, 3))
        self.assertEqual(call("metrics/cuda.pool.scope?tag=device:0")["measurements"][0],
                         {"statistic": "COUNT", "value": 1})
        self.assertIn("releasedBytes", call("cudapool/all/empty-cache", "POST"))
        call("cudapool/0/limit/1.5GiB", "POST")
        self.assertEqual(meter("memory.limit"), 1536 << 20)
        self.assertEqual(http(port, "/actuator/cudapool/9")[0], 404)
        self.assertEqual(http(port, "/actuator/cudapool/0/limit/plenty", "POST")[0], 400)
        for origin, status in ("http://other.example", 403), (f"http://127.0.0.1:{port}", 200):
            self.assertEqual(http(port, "/actuator/cudapool/0/trim", "POST", origin=origin)[0], status)
        health = call("health")["components"]["cudaPool"]
        self.assertEqual((health["status"], health["details"]["driver"]), ("UP", "simulated"))

    def check_cds(self, jar, version):
        """An archive that was trained on the simulator serves an application on NVIDIA's driver."""
        folder = new_folder("cds")
        run(java(version, "-Djarmode=tools", "-jar", jar, "extract", "--destination", "app"), folder)
        app_jar = ["-Dspring.aot.enabled=true", "-jar", f"app/{jar.name}"]
        run(java(version, "-XX:ArchiveClassesAtExit=app.jsa", "-Dspring.context.exit=onRefresh", *app_jar,
                 "--cuda.pool.driver=simulated"), folder)
        command = java(version, "-XX:SharedArchiveFile=app.jsa", "-Xlog:class+load:file=classes", *app_jar,
                       "--cuda.pool.driver=cuda")
        with Process(command, folder, **FakeGpu().environment) as app:
            report = await_report(app)
            self.assertEqual((report["driver"], report["intact"]), ("cuda", True))
            app.terminate()
        source = re.search(r" io\.cudapool\.CudaPools source: (.+)", (folder / "classes").read_text())[1]
        self.assertEqual(source, "shared objects file (top)")

    def check_jar_mode(self, jar, version):
        command = java(version, "-Djarmode=cudapool", "-jar", jar)
        self.assertIn("simulated", run([*command, "doctor", "--driver=simulated"]))
        log = new_folder("log") / "log.csv"
        log.write_text(LOG)
        output = run([*command, "replay", log, "--driver=simulated", "--json"])
        result = json.loads(output[output.index("{"):])
        self.assertEqual((result["events"], result["peakLiveBytes"]), (2, 1 << 20))
        run([*command, "replay", log.with_name("missing.csv")], status=2)

    def check_natives_load(self, jar, version):
        """JCuda's and JNA's native libraries came along, and load from inside the executable jar."""
        command = java(version, f"-Djava.io.tmpdir={new_folder('tmp')}", "-jar", jar, "--cuda.pool.driver=cuda")
        with Process(command, **FakeGpu().environment) as app:
            report = await_report(app)
            self.assertEqual((report["driver"], report["intact"]), ("cuda", True))
            app.finish()
