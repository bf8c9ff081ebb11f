package io.cudapool.order;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * GPU work that must end before some memory is reused: an immutable list with at most one
 * stamp for each timeline. {@code null} is the empty list.
 *
 * @hidden
 */
@Internal
public record Fence(Timeline timeline, long stamp, @Nullable Fence next) {

	/** The list with one more stamp, less whatever is known to have passed. */
	public static @Nullable Fence add(@Nullable Fence list, Timeline timeline, long stamp) {
		if (timeline.hasPassed(stamp)) {
			return list;
		}
		for (Fence fence = list; fence != null; fence = fence.next) {
			if (fence.timeline == timeline && fence.stamp >= stamp) {
				return list;
			}
		}
		Fence result = new Fence(timeline, stamp, null);
		for (Fence fence = list; fence != null; fence = fence.next) {
			if (fence.timeline != timeline && !fence.timeline.hasPassed(fence.stamp)) {
				result = new Fence(fence.timeline, fence.stamp, result);
			}
		}
		return result;
	}

	public static @Nullable Fence union(@Nullable Fence list, @Nullable Fence more) {
		Fence result = list;
		for (Fence fence = more; fence != null; fence = fence.next) {
			result = add(result, fence.timeline, fence.stamp);
		}
		return result;
	}

	/** Asks the driver, without waiting, whether all the work has ended. */
	public static boolean isOver(@Nullable Fence list) {
		for (Fence fence = list; fence != null; fence = fence.next) {
			if (!fence.timeline.hasPassed(fence.stamp) && !fence.timeline.poll(fence.stamp)) {
				return false;
			}
		}
		return true;
	}

	/** Blocks until none of the work can touch memory any more, as on a failed device. */
	public static void outlast(@Nullable Fence list) {
		for (Fence fence = list; fence != null; fence = fence.next) {
			Fence work = fence;
			work.timeline.unlessFailed(() -> work.timeline.await(work.stamp));
		}
	}

	/** Blocks until all the work has ended, and throws if its device fails first. */
	public static void await(@Nullable Fence list) {
		for (Fence fence = list; fence != null; fence = fence.next) {
			fence.timeline.await(fence.stamp);
		}
	}

	/** Makes a stream wait for all the work, on the GPU. */
	public static void orderBefore(@Nullable Fence list, Timeline later) {
		for (Fence fence = list; fence != null; fence = fence.next) {
			fence.timeline.orderBefore(fence.stamp, later);
		}
	}

	/** As {@link #isOver}, for the work of any one stream. */
	public static boolean isAnyOver(Fence list) {
		for (Fence fence = list; fence != null; fence = fence.next) {
			if (fence.timeline.poll(fence.stamp)) {
				return true;
			}
		}
		return false;
	}

}
