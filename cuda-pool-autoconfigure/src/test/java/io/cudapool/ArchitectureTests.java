package io.cudapool;

import java.util.List;

import com.tngtech.archunit.core.domain.JavaAccess;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import io.cudapool.engine.Device;
import io.cudapool.engine.Engine;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.WatcherAccess;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import org.junit.jupiter.api.Test;

import static com.tngtech.archunit.core.domain.JavaCall.Predicates.target;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.belongToAnyOf;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.equivalentTo;
import static com.tngtech.archunit.core.domain.properties.HasName.Predicates.nameMatching;
import static com.tngtech.archunit.core.domain.properties.HasReturnType.Predicates.rawReturnType;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;

class ArchitectureTests {

	/** Each may use only those before it. */
	private static final List<String> LAYERS = List.of("io.cudapool.error", "io.cudapool.driver..", "io.cudapool.order",
			"io.cudapool.heap", "io.cudapool.engine.base", "io.cudapool.engine.stream", "io.cudapool.engine.memory",
			"io.cudapool.engine.admission", "io.cudapool.engine.transfer", "io.cudapool.engine.sharing",
			"io.cudapool.engine.spill", "io.cudapool.engine", "io.cudapool", "io.cudapool.typed", "io.cudapool.interop",
			"io.cudapool.guest", "io.cudapool.guest.replay", "io.cudapool.guest.onnx", "io.cudapool.trace",
			"io.cudapool.metrics", "io.cudapool.actuate..", "io.cudapool.autoconfigure..", "io.cudapool.tools",
			"io.cudapool.test");

	private static final String[] GUESTS = { "io.cudapool.guest.." };

	private static final String[] WATCHERS = { "io.cudapool.metrics..", "io.cudapool.actuate..", "io.cudapool.trace..",
			"io.cudapool.autoconfigure.." };

	private static final JavaClasses MAIN = new ClassFileImporter()
		.withImportOption((location) -> !location.contains("test-classes"))
		.withImportOption(ImportOption.Predefined.DO_NOT_INCLUDE_TESTS)
		.importPackages("io.cudapool");

	@Test
	void eachLayerUsesOnlyThoseBeforeIt() {
		classes().should().resideInAnyPackage(layers(0, LAYERS.size())).check(MAIN);
		for (int i = 0; i < LAYERS.size() - 1; i++) {
			noClasses().that()
				.resideInAPackage(LAYERS.get(i))
				.should()
				.dependOnClassesThat()
				.resideInAnyPackage(layers(i + 1, LAYERS.size()))
				.allowEmptyShould(true)
				.check(MAIN);
		}
	}

	@Test
	void theCoreNeedsNeitherSpringNorMicrometer() {
		forbid("org.springframework..", layers(0, LAYERS.indexOf("io.cudapool.actuate..")));
		forbid("io.micrometer..", layers(0, LAYERS.indexOf("io.cudapool.metrics")));
	}

	@Test
	void onlyTheRealDriverCallsJCudaAndJna() {
		noClasses().that()
			.resideOutsideOfPackage("io.cudapool.driver.jcuda")
			.should()
			.dependOnClassesThat()
			.haveNameMatching("com\\.sun\\.jna\\..*|jcuda\\..*\\.JCuda\\w*")
			.check(MAIN);
		noClasses().that()
			.resideOutsideOfPackages("io.cudapool.driver.jcuda", "io.cudapool.interop")
			.should()
			.dependOnClassesThat()
			.resideInAPackage("jcuda..")
			.check(MAIN);
	}

	@Test
	void theMachineryIsAllInternal() {
		classes().that()
			.resideInAnyPackage("io.cudapool.order", "io.cudapool.heap", "io.cudapool.engine..")
			.and()
			.arePublic()
			.and()
			.areTopLevelClasses()
			.should()
			.beAnnotatedWith(Internal.class)
			.check(MAIN);
	}

	@Test
	void noPartIsGivenTheWholeDevice() {
		noClasses().that()
			.resideInAPackage("io.cudapool.engine..")
			.and()
			.haveNameNotMatching(".*\\.(Device|Engine|Shutdown|GuestAccess|WatcherAccess)(\\$.*)?")
			.should()
			.dependOnClassesThat()
			.belongToAnyOf(Device.class, Engine.class)
			.check(MAIN);
	}

	@Test
	void guestsKeepToTheirDoor() {
		keepOut(GUESTS, Device.class, Engine.class, WatcherAccess.class);
	}

	@Test
	void watchersKeepToTheirDoor() {
		keepOut(WATCHERS, Device.class, Engine.class, GuestAccess.class, Heap.class);
		noClasses().that()
			.resideInAnyPackage(WATCHERS)
			.should()
			.accessTargetWhere(JavaAccess.Predicates.targetOwner(equivalentTo(Tenants.class))
				.and(JavaAccess.Predicates.target(nameMatching("(?!(has|spellingOf|figures|check|watch)$).*"))))
			.check(MAIN);
	}

	@Test
	void thePolicyHasNoThreadsClockOrDriver() {
		noClasses().that()
			.haveNameMatching(".*\\.admission\\.(Policy|Ledger|Deadlocks|Line)(\\$.*)?")
			.should()
			.dependOnClassesThat()
			.haveNameMatching(
					"java\\.lang\\.(Thread|System)|java\\.(time|util\\.concurrent)\\..*|io\\.cudapool\\.(driver|order|heap|engine\\.base)\\..*")
			.check(MAIN);
	}

	/** A call's result is no dependency to ArchUnit, so it has a rule of its own. */
	private static void keepOut(String[] packages, Class<?>... types) {
		noClasses().that()
			.resideInAnyPackage(packages)
			.should()
			.dependOnClassesThat(belongToAnyOf(types))
			.orShould()
			.callMethodWhere(target(rawReturnType(belongToAnyOf(types))))
			.check(MAIN);
	}

	private static void forbid(String library, String[] packages) {
		noClasses().that()
			.resideInAnyPackage(packages)
			.should()
			.dependOnClassesThat()
			.resideInAPackage(library)
			.check(MAIN);
	}

	private static String[] layers(int from, int to) {
		return LAYERS.subList(from, to).toArray(String[]::new);
	}

}
