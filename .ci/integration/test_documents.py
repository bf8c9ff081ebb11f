"""The sources and Javadoc jars that mvn verify made."""
import re
import unittest
import zipfile

from support import LIBRARY, VERSION

SOURCES = LIBRARY / "src/main/java"


def open_jar(classifier):
    return zipfile.ZipFile(LIBRARY / f"target/{LIBRARY.name}-{VERSION}-{classifier}.jar")


class DocumentTests(unittest.TestCase):

    def test_sources_jar_has_every_source(self):
        with open_jar("sources") as jar:
            self.assertEqual({name for name in jar.namelist() if name.endswith(".java")},
                             {file.relative_to(SOURCES).as_posix() for file in SOURCES.rglob("*.java")})

    def test_javadoc_has_the_public_types_and_no_internal_one(self):
        public = {file.relative_to(SOURCES).with_suffix(".html").as_posix() for file in SOURCES.rglob("*.java")
                  if re.search(r"^public ", file.read_text(), re.MULTILINE)
                  and not re.search(r"^@Internal|@interface Internal", file.read_text(), re.MULTILINE)}
        with open_jar("javadoc") as jar:
            pages = {name for name in jar.namelist() if re.fullmatch(r"io/([a-z]+/)+[A-Z]\w*\.html", name)}
            self.assertIn("io/cudapool/CudaPools.html", pages)
            self.assertEqual(pages, public)
            self.assertNotIn('id="calls()"', jar.read("io/cudapool/driver/CudaDriver.html").decode())
