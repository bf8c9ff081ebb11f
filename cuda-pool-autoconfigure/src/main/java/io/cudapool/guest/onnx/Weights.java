package io.cudapool.guest.onnx;

import java.util.Set;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;

import io.cudapool.engine.Scope;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.spill.Groups;

/**
 * The spill group of a spillable model: what its creation leaves allocated.
 * <p>
 * ONNX Runtime does not say which of that its runs write to, so the group's host copy is
 * checked against the device at each spill. Tiny pieces stay outside the group: the
 * attention operators keep a cache in such, whose changes would each cost a new copy.
 */
final class Weights {

	private static final long LARGEST_OUTSIDE = 1024;

	final Group group;

	private final Home home;

	private final LongSupplier resident = this::residentBytes;

	Weights(Home home) {
		this.home = home;
		Groups groups = home.pool().engine().groups;
		Account account = home.account();
		// Models may share a name, and groups may not.
		synchronized (groups) {
			Set<String> taken = groups.figures().stream().map(Groups.Figures::name).collect(Collectors.toSet());
			String name = home.usage().name;
			for (int number = 2; taken.contains(name); number++) {
				name = home.usage().name + " (" + number + ")";
			}
			this.group = groups.create(name, account);
		}
		this.group.checkCopyAtEachSpill();
		home.usage().groups.add(this.resident);
	}

	private long residentBytes() {
		return this.group.isResident() ? this.group.size() : 0;
	}

	boolean takes(long bytes) {
		return bytes > LARGEST_OUTSIDE;
	}

	Span allocate(Scope scope, long bytes) {
		return this.home.pool().engine().scopes.asOpenerOf(scope, () -> this.group.allocate(scope.stream, bytes));
	}

	void close() {
		this.home.usage().groups.remove(this.resident);
		this.group.close();
	}

}
