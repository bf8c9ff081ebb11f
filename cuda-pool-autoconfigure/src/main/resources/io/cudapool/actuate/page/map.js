// The memory map: the server's spans laid end to end and wrapped like text, so that gaps between addresses take
// no room. A span of several small blocks is divided from top to bottom by their states.
// Listing blocks costs the application work, so the map is not read at each poll. It says when it is out of date.

import { get, LONG_TIMEOUT } from './api.js';
import { keepDrawn, setText, setTone, surface } from './dom.js';
import { bytes, clock, count, sum } from './format.js';

const ROWS = 8;
const STATES = ['used', 'pending', 'free'];
const HINT = 'Point at a block, or use the arrow keys.';

/** The least time between the reads of a pool that keeps changing, in milliseconds. */
const REST = 10000;

/** A map is greyed once it is wrong about this share of the memory, or about which groups are on the card. */
const MISLEADING = 0.1;

const groupsOnCard = ({ spillGroups }) => spillGroups.filter((group) => group.resident)
	.map(({ name, tenant, sizeBytes }) => JSON.stringify([name, tenant, sizeBytes])).sort().join();

/** Differs after any allocation, free or release, any change of a holder's bytes, and any move of a group. */
const versionOf = (figures) => JSON.stringify([figures.hits, figures.misses, figures.usedBytes, figures.reservedBytes,
	figures.holders, groupsOnCard(figures)]);

/** The bytes that have left their holders between two readings, whoever has them now. */
function bytesLeft(before, now) {
	const held = new Map(now.holders.map((holder) => [`${holder.kind} ${holder.name}`, holder.usedBytes]));
	return sum(before.holders.map((holder) => Math.max(0, holder.usedBytes - (held.get(`${holder.kind} ${holder.name}`) ?? 0))));
}

const sizeOf = (span) => span.usedBytes + span.pendingBytes + span.freeBytes;

function describe(span) {
	return STATES.filter((state) => span[`${state}Bytes`] > 0)
		.map((state) => `${bytes(span[`${state}Bytes`])} ${state}`).join(', ');
}

export class MemoryMap {

	constructor(device, part) {
		this.device = device;
		this.canvas = part('map');
		this.summary = part('map-summary');
		this.detail = part('map-detail');
		this.warning = part('map-warning');
		this.spans = [];
		this.selected = -1;
		keepDrawn(this.canvas, () => this.draw());
		part('refresh').addEventListener('click', () => this.load());
		this.canvas.addEventListener('keydown', (event) => this.onKey(event));
		for (const type of ['pointermove', 'pointerdown']) {
			this.canvas.addEventListener(type, ({ offsetX, offsetY }) => this.select(this.spanAt(
				Math.floor(ROWS * offsetY / this.canvas.clientHeight) + offsetX / this.canvas.clientWidth)));
		}
	}

	/** Reads the map again when a change is over, and now and then while it would mislead. */
	follow(figures) {
		const settled = this.figures && versionOf(this.figures) === versionOf(figures);
		this.figures = figures;
		const misleading = this.judge();
		if (!this.tried && figures.reservedBytes === 0) {
			setText(this.summary, 'No memory is reserved.');
		}
		else if (!this.loading && (!this.tried || (settled && this.tried.version !== versionOf(figures))
				|| (Date.now() - this.tried.time > REST && (misleading || !this.shown || this.shown.map.pendingBytes)))) {
			this.load();
		}
	}

	/** Reads the map at once if the pool has changed, as after an operator's own action. */
	catchUp() {
		if (this.tried && this.tried.version !== versionOf(this.figures)) {
			this.load();
		}
	}

	/** Marks the map if the pool has changed since it was read, and returns whether by much. */
	judge() {
		const { map, figures } = this.shown ?? {};
		const { usedBytes, reservedBytes } = this.figures;
		const changed = Boolean(map) && versionOf(figures) !== versionOf(this.figures);
		const misleading = changed && (groupsOnCard(figures) !== groupsOnCard(this.figures)
			|| Math.max(Math.abs(map.usedBytes - usedBytes), Math.abs(figures.reservedBytes - reservedBytes),
				bytesLeft(figures, this.figures)) > MISLEADING * sizeOf(map));
		this.canvas.classList.toggle('stale', misleading);
		setText(this.warning, misleading ? 'Out of date' : changed ? 'Changed since' : '');
		setTone(this.warning, misleading ? 'warn' : 'plain');
		return misleading;
	}

	async load() {
		const { figures } = this;
		const tried = this.tried = { time: Date.now(), version: versionOf(figures) };
		this.loading = true;
		const outcome = await get(`${this.device}/map`, LONG_TIMEOUT).then((map) => ({ map }), (error) => ({ error }));
		if (tried !== this.tried) {
			return;
		}
		this.loading = false;
		this.shown = outcome.map && { map: outcome.map, figures };
		this.show(outcome.map ?? { count: 0, spans: [] });
		if (outcome.error) {
			setText(this.summary, `The map could not be read. ${outcome.error.message}`);
		}
		this.judge();
	}

	show(map) {
		let offset = 0;
		const inRows = () => ROWS * offset / sizeOf(map);
		this.spans = map.spans.map((span) => {
			const from = inRows();
			offset += sizeOf(span);
			return { ...span, from, to: inRows() };
		});
		this.selected = -1;
		const contents = map.count ? `: ${describe(map)}` : '';
		const note = this.figures.allocator === 'driver' ? ' The driver’s pool does not list its free blocks.' : '';
		setText(this.summary, `${count(map.count, 'block')} at ${clock(Date.now())}${contents}.${note}`);
		setText(this.detail, map.count ? HINT : '');
		this.draw();
	}

	/** The span at a place that is given in rows from the start. */
	spanAt(place) {
		const index = this.spans.findIndex((span) => span.to > place);
		return index < 0 ? this.spans.length - 1 : index;
	}

	onKey(event) {
		const span = this.spans[this.selected];
		const index = {
			ArrowLeft: this.selected - 1,
			ArrowRight: this.selected + 1,
			ArrowUp: span ? Math.min(this.selected - 1, this.spanAt(span.from - 1)) : 0,
			ArrowDown: span ? Math.max(this.selected + 1, this.spanAt(span.from + 1)) : 0,
			Home: 0,
			End: this.spans.length - 1,
		}[event.key];
		if (index !== undefined && !event.altKey && !event.ctrlKey && !event.metaKey) {
			event.preventDefault();
			this.select(Math.max(0, index));
		}
	}

	select(index) {
		const span = this.spans[index];
		if (!span || index === this.selected) {
			return;
		}
		this.selected = index;
		const where = span.count > 1 ? `${count(span.count, 'block')} from ${span.address}` : span.address;
		setText(this.detail,
			[where, describe(span), span.tenant && `tenant ${span.tenant}`, span.label].filter(Boolean).join(' · '));
		this.draw();
	}

	draw() {
		const { pen, width, height, colours } = surface(this.canvas);
		const pitch = height / ROWS;
		const thickness = pitch - 2;
		const snap = (x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
		const pieces = ({ from, to }, paint) => {
			for (let row = Math.floor(from); row < to; row++) {
				const left = snap(Math.max(0, from - row) * width);
				paint(left, row * pitch + 1, snap(Math.min(1, to - row) * width) - left);
			}
		};
		pen.fillStyle = colours.page;
		pieces({ from: 0, to: ROWS }, (x, y, length) => pen.fillRect(x, y, length, thickness));
		for (const span of this.spans) {
			pieces(span, (x, y, length) => {
				const gap = (span.count === 1 && length > 3) ? 1 : 0;
				for (const state of STATES) {
					const share = thickness * span[`${state}Bytes`] / sizeOf(span);
					pen.fillStyle = colours[state];
					pen.fillRect(x, y, length - gap, share);
					y += share;
				}
			});
		}
		if (this.selected >= 0) {
			pen.strokeStyle = colours.text;
			pen.lineWidth = 2;
			pieces(this.spans[this.selected], (x, y, length) => pen.strokeRect(x, y, Math.max(1, length), thickness));
		}
	}

}
