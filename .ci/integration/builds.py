"""Builds the application in app/ outside the checkout, as a user who has only the starter's coordinates would."""
import functools
import json
import os
import shutil
from pathlib import Path

from support import HERE, ROOT, VERSION, jdk, new_folder, run

BOOT_4 = "4.2.0"
BOOT_3 = "3.5.16"
OLDEST_BOOT = "3.5.0"
MAVEN_CACHE = Path.home() / ".m2/repository"
GRADLE_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cuda-pool/gradle"
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>{boot}</version>
    <relativePath/>
  </parent>
  <groupId>example</groupId>
  <artifactId>app</artifactId>
  <version>1</version>
  <properties><java.version>{java}</java.version></properties>
  <dependencies>
    <dependency>
      <groupId>io.cudapool</groupId><artifactId>cuda-pool-starter</artifactId><version>{version}</version>
    </dependency>
    {dependencies}
  </dependencies>
  <build><plugins>
    <plugin><groupId>org.springframework.boot</groupId><artifactId>spring-boot-maven-plugin</artifactId></plugin>
  </plugins></build>
</project>
"""

GRADLE_SETTINGS = """pluginManagement { repositories { mavenCentral() } }
rootProject.name = 'app'
"""

GRADLE_BUILD = """plugins {{
  id 'java'
  id 'org.springframework.boot' version '{boot}'
  {plugin}
}}
java.toolchain.languageVersion = JavaLanguageVersion.of({java})
repositories {{
  exclusiveContent {{
    forRepository {{ maven {{ url = '{repository}' }} }}
    filter {{ includeGroup 'io.cudapool' }}
  }}
  mavenCentral()
}}
dependencies {{
  implementation 'io.cudapool:cuda-pool-starter:{version}'
  {dependencies}
}}
"""


def maven(folder, java, repository, *arguments):
    run(["mvn", "-B", "-q", f"-Dmaven.repo.local={repository}", *arguments], folder, JAVA_HOME=str(jdk(java)),
        MAVEN_OPTS=f"{os.environ.get('MAVEN_OPTS', '')} {QUICK_JVM}")


@functools.cache
def repository():
    """A local Maven repository with the project installed. For every other group it links to the usual cache."""
    folder = new_folder("repository")
    (folder / "io").mkdir()
    for group in [*MAVEN_CACHE.glob("*"), *MAVEN_CACHE.glob("io/*")]:
        name = group.relative_to(MAVEN_CACHE)
        if name.as_posix() not in ["io", "io/cudapool"]:
            (folder / name).symlink_to(group)
    maven(ROOT, 17, folder, "-Dquick", "-Dmaven.test.skip", "-pl", "cuda-pool-starter", "-am", "install")
    return folder


def new_app():
    return shutil.copytree(HERE / "app", new_folder("app") / "app")


def maven_jar(boot, java, *modules, aot=False):
    """The executable jar of an application with the starter and these modules of Boot."""
    folder = new_app()
    dependencies = "".join(f"<dependency><groupId>org.springframework.boot</groupId><artifactId>{module}</artifactId>"
                           "</dependency>" for module in modules)
    (folder / "pom.xml").write_text(POM.format(boot=boot, java=java, version=VERSION, dependencies=dependencies))
    # Generating the code must need no GPU, even if the application does.
    goals = ["-Dspring-boot.aot.jvmArguments=-Dcuda.pool.driver=cuda " + QUICK_JVM, "compile",
             "spring-boot:process-aot"] if aot else []
    maven(folder, java, repository(), "-Dmaven.test.skip", "-Dspring-boot.repackage.excludeDevtools=false", *goals,
          "package")
    return folder / "target/app-1.jar"


def gradle_jar(boot, java, *modules, versions):
    """Likewise. Boot's versions come from the dependency-management "plugin", a "platform", or are each "named"."""
    folder = new_app()
    suffix = f":{boot}" if versions == "named" else ""
    dependencies = [f"implementation 'org.springframework.boot:{module}{suffix}'" for module in modules]
    if versions == "platform":
        dependencies.append(f"implementation platform('org.springframework.boot:spring-boot-dependencies:{boot}')")
    plugin = "id 'io.spring.dependency-management' version '1.1.7'" if versions == "plugin" else ""
    (folder / "settings.gradle").write_text(GRADLE_SETTINGS)
    (folder / "build.gradle").write_text(GRADLE_BUILD.format(
        boot=boot, java=java, version=VERSION, plugin=plugin, repository=repository().as_uri(),
        dependencies="\n  ".join(dependencies)))
    run(["gradle", "--no-daemon", "--quiet", "--gradle-user-home", GRADLE_CACHE,
         f"-Dorg.gradle.jvmargs=-Xmx1g {QUICK_JVM}", f"-Dorg.gradle.java.installations.paths={jdk(java)}", "bootJar"],
        folder, JAVA_HOME=str(jdk(17)))
    return folder / "build/libs/app.jar"


def await_report(app, nth=1):
    """What the running application printed after its nth start."""
    return json.loads(app.await_line(r"READY (\{.*\})\n", nth)[1])
