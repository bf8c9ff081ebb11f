package io.cudapool;

/**
 * An immutable snapshot of one tenant on one device.
 */
public interface TenantStats {

	String name();

	long guaranteedBytes();

	long limitBytes();

	long usedBytes();

	int waiting();

	/** Its failed requests, counted from the pool's start. */
	long failures();

}
