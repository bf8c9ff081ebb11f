package io.cudapool.guest.onnx;

import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

import io.cudapool.engine.base.Text;
import org.jspecify.annotations.Nullable;

/**
 * What a model's operators say about replaying it. A capture makes extra runs, and one
 * comparison cannot show that a model always takes the same path, so those that have
 * state, chance or branches are ruled out before any is made.
 */
final class Operators {

	private static final Set<String> STANDARD = Set.of("", "ai.onnx");

	private static final String MICROSOFT = "com.microsoft";

	/** Those of Microsoft's that only compute their outputs from their inputs. */
	private static final Set<String> FUSED = Set.of("Attention", "BiasAdd", "BiasGelu", "BiasSplitGelu",
			"DequantizeLinear", "EmbedLayerNormalization", "FastGelu", "FusedConv", "FusedMatMul",
			"GatherBlockQuantized", "Gelu", "GroupNorm", "MatMulNBits", "MultiHeadAttention", "NhwcConv",
			"QuantizeLinear", "QuickGelu", "RotaryEmbedding", "SkipLayerNormalization",
			"SkipSimplifiedLayerNormalization");

	/** What is wrong with the standard operators whose names match. */
	private static final Map<Pattern, String> UNFIT = Map.of(Pattern.compile("If|Loop|Scan"), "is control flow",
			Pattern.compile("Random.*|Multinomial|Bernoulli"), "is random",
			Pattern.compile("NonZero|Compress|Unique|NonMaxSuppression|ImageDecoder"),
			"gives a shape that depends on values",
			Pattern.compile("Sequence.*|.*(To|From)Sequence|Optional.*|String.*|Regex.*|TfIdf.*"),
			"works on strings, sequences or optional values", Pattern.compile("DFT|STFT"),
			"keeps plans outside the pool");

	/** As in {@code domain:name}. */
	private final Set<String> foreign = new LinkedHashSet<>();

	private final Set<String> functions = new HashSet<>();

	private @Nullable String unfit;

	private boolean convolves;

	private boolean unread;

	/** Says that there may be more than were added. */
	void markUnread() {
		this.unread = true;
	}

	/** Adds an operator that the model defines itself, from others. */
	void addFunction(String domain, String name) {
		if (!domain.startsWith(MICROSOFT)) {
			this.functions.add(domain + ":" + name);
			this.foreign.remove(domain + ":" + name);
		}
	}

	void addNode(String domain, String name, List<String> inputs, List<String> outputs) {
		this.convolves |= name.contains("Conv");
		if (!STANDARD.contains(domain) && !(domain.equals(MICROSOFT) && FUSED.contains(name))) {
			if (!this.functions.contains(domain + ":" + name)) {
				this.foreign.add(domain + ":" + name);
			}
		}
		else if (name.equals("Dropout") && inputs.size() > 2 && !inputs.get(2).isEmpty()) {
			noteUnfit(name, "is random in training mode");
		}
		else if (name.equals("BatchNormalization") && outputs.size() > 1) {
			noteUnfit(name, "changes its weights in training mode");
		}
		else if (name.equals("MultiHeadAttention") && inputs.size() > 8 && !inputs.get(8).isEmpty()) {
			noteUnfit(name, "copies its past sequence length from the host");
		}
		else {
			UNFIT.forEach((names, problem) -> {
				if (names.matcher(name).matches()) {
					noteUnfit(name, problem);
				}
			});
		}
	}

	private void noteUnfit(String name, String problem) {
		if (this.unfit == null) {
			this.unfit = "Its operator " + Text.quote(name) + " " + problem + ".";
		}
	}

	/** Why the model is never replayed, if there is a reason. */
	@Nullable String obstacle() {
		if (this.unread) {
			return "Its operators could not be read. Load it from an .onnx file.";
		}
		return this.foreign.isEmpty() ? this.unfit : "Its operator " + Text.quote(this.foreign.iterator().next())
				+ " is not known to do the same in every run.";
	}

	/**
	 * Whether a run may wait for the whole device, as the operators that sample text do.
	 */
	boolean areUnknown() {
		return this.unread || !this.foreign.isEmpty();
	}

	boolean convolves() {
		return this.convolves;
	}

}
