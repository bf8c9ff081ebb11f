"""DevTools restarts an application that runs on the real JCuda and JNA, over a fake libcuda."""
import unittest
import zipfile

from builds import BOOT_3, BOOT_4, await_report, maven_jar
from support import FakeGpu, Process, java, new_folder

STARTS = 3


class DevToolsTests(unittest.TestCase):

    def test_restart_keeps_the_library_loaded(self):
        reports = self.restart(BOOT_4, "")
        self.assertEqual(len({report["libraryLoader"] for report in reports}), 1)

    def test_restart_reloads_the_library_too(self):
        # As when the library is a project that is open in the IDE.
        for report in self.restart(BOOT_3, "restart.include.library=/cuda-pool-autoconfigure-[^/]+jar"):
            self.assertEqual(report["libraryLoader"], report["appLoader"])

    def restart(self, boot, devtools_properties):
        folder = new_folder("devtools")
        with zipfile.ZipFile(maven_jar(boot, 17, "spring-boot-devtools")) as jar:
            jar.extractall(folder)
        classes = folder / "BOOT-INF/classes"
        (classes / "META-INF").mkdir(exist_ok=True)
        (classes / "META-INF/spring-devtools.properties").write_text(devtools_properties)
        gpu = FakeGpu()
        command = java(17, f"-Djava.io.tmpdir={folder}", "-cp", f"{classes}:{folder}/BOOT-INF/lib/*", "example.App",
                       "--cuda.pool.driver=cuda", "--cuda.pool.initial-size=64MiB", "--spring.main.keep-alive=true",
                       "--spring.devtools.livereload.enabled=false")
        with Process(command, **gpu.environment) as app:
            reports = [await_report(app)]
            one_pool = max(gpu.allocated_bytes())
            while len(reports) < STARTS:
                (classes / f"change-{len(reports)}.txt").write_text("A change on the class path")
                reports.append(await_report(app, len(reports) + 1))
            app.terminate()

            for report in reports:
                self.assertEqual((report["driver"], report["intact"]), ("cuda", True))
                self.assertRegex(report["appLoader"], "^RestartClassLoader@")
            self.assertEqual(len({report["appLoader"] for report in reports}), STARTS)
            self.assertGreaterEqual(one_pool, 64 << 20)
            self.assertEqual(max(gpu.allocated_bytes()), one_pool)
            self.assertEqual(gpu.allocated_bytes().count(0), STARTS, "Each pool gives all its memory back")
        return reports
