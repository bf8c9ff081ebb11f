package io.cudapool.bench;

import java.util.Map;

import io.cudapool.bench.LogSuite.Result;

/**
 * Draws each allocator's warm time against its reserved memory, as SVG.
 */
final class Plot {

	private static final int LEFT = 70;

	private static final int BOTTOM = 330;

	private static final int WIDTH = 540;

	private static final int HEIGHT = 280;

	private Plot() {
	}

	static String of(Map<String, Result> means) {
		double mostReserved = Math
			.ceil(2.2 * means.values().stream().mapToDouble(Result::reserved).filter(Double::isFinite).max().orElse(2))
				/ 2;
		double mostNanos = 200 * Math
			.ceil(means.values().stream().mapToDouble(Result::warmNanos).filter(Double::isFinite).max().orElse(200)
					/ 190);
		StringBuilder svg = new StringBuilder(
				"""
						<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 390" font-family="sans-serif" font-size="13">
						<rect width="680" height="390" fill="white"/>
						<text x="70" y="28" font-size="15" font-weight="bold">Speed against memory: lower and further left is better</text>
						<text x="340" y="372" text-anchor="middle">Peak reserved / peak live</text>
						<text transform="translate(18 190) rotate(-90)" text-anchor="middle">Warm ns per event</text>
						""");
		for (double tick = 1; tick <= mostReserved; tick += 0.5) {
			double x = LEFT + WIDTH * (tick - 1) / (mostReserved - 1);
			svg.append(Table.format("<path d=\"M%.0f %d v-%d\" stroke=\"#ddd\"/>", x, BOTTOM, HEIGHT))
				.append(Table.format("<text x=\"%.0f\" y=\"%d\" text-anchor=\"middle\">%.1f</text>\n", x, BOTTOM + 18,
						tick));
		}
		for (int step = 0; step <= 4; step++) {
			int y = BOTTOM - HEIGHT * step / 4;
			svg.append(Table.format("<path d=\"M%d %d h%d\" stroke=\"#ddd\"/>", LEFT, y, WIDTH))
				.append(Table.format("<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%.0f</text>\n", LEFT - 8, y + 4,
						mostNanos * step / 4));
		}
		means.forEach((name, result) -> {
			double x = LEFT + WIDTH * (result.reserved() - 1) / (mostReserved - 1);
			double y = BOTTOM - HEIGHT * result.warmNanos() / mostNanos;
			if (Double.isFinite(x + y)) {
				svg.append(Table.format("<circle cx=\"%.0f\" cy=\"%.0f\" r=\"6\" fill=\"%s\"/>", x, y,
						name.equals(LogSuite.US) ? "#1a7f37" : "#57606a"))
					.append(Table.format("<text x=\"%.0f\" y=\"%.0f\">%s</text>\n", x + 10, y + 4, name));
			}
		});
		return svg.append("</svg>\n").toString();
	}

}
