package io.cudapool.autoconfigure;

import org.springframework.boot.autoconfigure.condition.ConditionOutcome;
import org.springframework.boot.autoconfigure.condition.SpringBootCondition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.type.AnnotatedTypeMetadata;

/**
 * Matches unless {@code cuda.pool.enabled} is plainly false, so that a misspelt value is
 * reported by binding and does not switch the pools off.
 */
final class OnEnabledCondition extends SpringBootCondition {

	@Override
	public ConditionOutcome getMatchOutcome(ConditionContext context, AnnotatedTypeMetadata metadata) {
		String value = context.getEnvironment().getProperty("cuda.pool.enabled", "true");
		return new ConditionOutcome(!PropertyValues.isFalse(value), "cuda.pool.enabled is " + value);
	}

}
