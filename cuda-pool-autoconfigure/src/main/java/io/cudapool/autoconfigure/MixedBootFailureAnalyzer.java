package io.cudapool.autoconfigure;

import org.jspecify.annotations.Nullable;

import org.springframework.boot.SpringBootVersion;
import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;
import org.springframework.util.ClassUtils;

/**
 * Explains a class that is missing because the actuator is of another Boot line than the
 * application. The starter names the oldest actuator that it supports, and a build that
 * does not manage Boot's versions keeps that one.
 */
final class MixedBootFailureAnalyzer extends AbstractFailureAnalyzer<ClassNotFoundException> {

	private static final String ACTUATOR_CLASS = "org.springframework.boot.actuate.endpoint.annotation.Endpoint";

	@Override
	protected @Nullable FailureAnalysis analyze(Throwable rootFailure, ClassNotFoundException cause) {
		ClassLoader loader = getClass().getClassLoader();
		if (!ClassUtils.isPresent(ACTUATOR_CLASS, loader)) {
			return null;
		}
		String actuator = ClassUtils.resolveClassName(ACTUATOR_CLASS, loader).getPackage().getImplementationVersion();
		String boot = SpringBootVersion.getVersion();
		if (actuator == null || actuator.startsWith(boot.substring(0, boot.indexOf('.') + 1))) {
			return null;
		}
		return new FailureAnalysis(
				"The application has Spring Boot " + boot + " but the actuator of " + actuator + ", so "
						+ cause.getMessage() + " is missing. cuda-pool-starter leaves that version to your build.",
				"Import spring-boot-dependencies:" + boot + ", with platform(...) in Gradle, or add"
						+ " spring-boot-starter-actuator:" + boot + " to your dependencies.",
				cause);
	}

}
