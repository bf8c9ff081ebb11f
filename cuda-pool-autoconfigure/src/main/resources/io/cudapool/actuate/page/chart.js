// Used and cached bytes, stacked. The scale follows them, and takes in the limit once that is near.

import { keepDrawn, setText, surface } from './dom.js';
import { bytes } from './format.js';

/** Samples further apart than this are not joined, since nothing is known of the time between. */
export const LONGEST_STEP = 5000;

const MINUTE = 60000;
const MOST_MINUTES = 5;

/** A limit is drawn if it is at most this many times the most that was reserved. */
const NEAR = 2.5;

const MARGIN = { left: 58, top: 8, bottom: 20 };

export class Chart {

	constructor(canvas, limitKey) {
		this.limitKey = limitKey;
		this.canvas = canvas;
		this.samples = [];
		keepDrawn(canvas, () => this.draw());
	}

	restart(history, now) {
		this.samples = history.map(([age, used, cached, limit]) => ({ time: now - age, used, cached, limit }));
	}

	add({ usedBytes: used, cachedBytes: cached, limitBytes: limit }) {
		const time = Date.now();
		this.samples = this.samples.filter((sample) => time - sample.time <= MOST_MINUTES * MINUTE);
		this.samples.push({ time, used, cached, limit });
		const most = Math.max(...this.samples.map((sample) => sample.used));
		this.canvas.setAttribute('aria-label', `Memory over time. Most used: ${bytes(most)}. `
			+ `Now: ${bytes(used)} used, ${bytes(cached)} cached, limit ${bytes(limit)}.`);
		this.draw();
	}

	draw() {
		const { pen, width, height, colours } = surface(this.canvas);
		if (!this.samples.length || !width) {
			return;
		}
		const now = this.samples.at(-1).time;
		const minutes = Math.min(MOST_MINUTES, Math.max(1, Math.ceil((now - this.samples[0].time) / MINUTE)));
		const most = Math.max(...this.samples.map((one) => one.used + one.cached));
		const limits = this.samples.map((one) => one.limit).filter((limit) => !most || limit <= NEAR * most);
		const highest = Math.max(1024, most, ...limits);
		const step = 2 ** Math.ceil(Math.log2(highest / 5));
		const top = step * Math.ceil(highest / step);
		const { limit } = this.samples.at(-1);
		setText(this.limitKey, limit > top ? `Limit, above the chart at ${bytes(limit)}` : 'Limit');
		const x = (time) => width - (width - MARGIN.left) * (now - time) / (minutes * MINUTE);
		const y = (value) => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value / top);

		pen.textAlign = 'right';
		pen.textBaseline = 'middle';
		for (let value = 0; value <= top; value += step) {
			pen.fillStyle = colours.line;
			pen.fillRect(MARGIN.left, Math.round(y(value)), width, 1);
			pen.fillStyle = colours.muted;
			pen.fillText(bytes(value), MARGIN.left - 8, y(value));
		}
		for (let ago = 0; ago <= minutes; ago++) {
			pen.textAlign = ago ? 'center' : 'right';
			pen.fillText(ago ? `−${ago} min` : 'now', x(now - ago * MINUTE), height - 7);
		}

		pen.beginPath();
		pen.rect(MARGIN.left, MARGIN.top - 1, width, height);
		pen.clip();
		for (const run of this.runs()) {
			const trace = (value) => {
				pen.beginPath();
				run.forEach((sample) => pen.lineTo(x(sample.time), y(value(sample))));
			};
			const area = (colour, value) => {
				trace(value);
				pen.lineTo(x(run.at(-1).time), y(0));
				pen.lineTo(x(run[0].time), y(0));
				pen.fillStyle = colour;
				pen.fill();
			};
			area(colours.free, (sample) => sample.used + sample.cached);
			area(colours.used, (sample) => sample.used);
			trace((sample) => sample.limit);
			pen.setLineDash([5, 4]);
			pen.lineWidth = 1.5;
			pen.strokeStyle = colours.bad;
			pen.stroke();
		}
	}

	runs() {
		const runs = [];
		this.samples.forEach((sample, index) => {
			if (index === 0 || sample.time - this.samples[index - 1].time > LONGEST_STEP) {
				runs.push([]);
			}
			runs.at(-1).push(sample);
		});
		return runs;
	}

}
