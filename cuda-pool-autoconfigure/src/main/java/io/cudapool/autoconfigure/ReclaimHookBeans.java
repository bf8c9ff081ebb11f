package io.cudapool.autoconfigure;

import java.util.List;

import io.cudapool.CudaPools;
import io.cudapool.ReclaimHook;

import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;

/**
 * Registers the {@link ReclaimHook} beans once all singletons exist, since most of them
 * need the pools in order to be made.
 */
final class ReclaimHookBeans implements SmartInitializingSingleton, DisposableBean {

	private final CudaPools pools;

	private final ObjectProvider<ReclaimHook> beans;

	private List<ReclaimHook> registered = List.of();

	ReclaimHookBeans(CudaPools pools, ObjectProvider<ReclaimHook> beans) {
		this.pools = pools;
		this.beans = beans;
	}

	@Override
	public void afterSingletonsInstantiated() {
		this.registered = this.beans.orderedStream().toList();
		this.registered.forEach(this.pools::addReclaimHook);
	}

	@Override
	public void destroy() {
		this.registered.forEach(this.pools::removeReclaimHook);
	}

}
