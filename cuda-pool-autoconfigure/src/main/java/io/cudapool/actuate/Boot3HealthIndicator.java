package io.cudapool.actuate;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Map;

import io.cudapool.CudaPools;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

import org.springframework.util.ClassUtils;

/**
 * The health component on Boot 3. Its interface is in an artifact that Boot 4 has too,
 * without it, so the two cannot be compiled against together; a proxy implements it.
 *
 * @hidden
 */
@Internal
public final class Boot3HealthIndicator implements InvocationHandler {

	public static final String TYPE = "org.springframework.boot.actuate.health.HealthIndicator";

	private final CudaPools pools;

	private Boot3HealthIndicator(CudaPools pools) {
		this.pools = pools;
	}

	public static Class<?> type() {
		return ClassUtils.resolveClassName(TYPE, Boot3HealthIndicator.class.getClassLoader());
	}

	public static Object create(CudaPools pools) {
		Class<?> type = type();
		return Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] { type }, new Boot3HealthIndicator(pools));
	}

	@Override
	@SuppressWarnings("ReferenceEquality")
	public @Nullable Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
		return switch (method.getName()) {
			case "health" -> health(method.getReturnType());
			case "equals" -> proxy == arguments[0];
			case "hashCode" -> System.identityHashCode(proxy);
			case "toString" -> "CudaPoolHealthIndicator";
			default -> InvocationHandler.invokeDefault(proxy, method, arguments);
		};
	}

	private Object health(Class<?> healthType) throws ReflectiveOperationException {
		PoolHealth health = PoolHealth.of(this.pools);
		Object builder = healthType.getMethod("status", String.class).invoke(null, health.status());
		builder.getClass().getMethod("withDetails", Map.class).invoke(builder, health.details());
		return builder.getClass().getMethod("build").invoke(builder);
	}

}
