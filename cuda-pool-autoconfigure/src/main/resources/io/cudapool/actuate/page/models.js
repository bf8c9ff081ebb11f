// Which model is slow, and why.

import { setRows } from './dom.js';
import { bytes, count, number, runTime } from './format.js';

const UNUSED = { runs: 0, runNanos: 0, laneWaitNanos: 0, memoryWaitNanos: 0, retries: 0, failures: 0, replays: 0 };

/** Waits are worth naming once they add this share to the runs. */
const LONG_WAIT = 0.5;

const waitOf = (minute) => minute.laneWaitNanos + minute.memoryWaitNanos;
const waitsLong = (minute) => waitOf(minute) > LONG_WAIT * minute.runNanos;
const mostlyReplayed = (minute) => minute.replays > minute.runs / 2;

/** A model that has a line and finishes nothing is the slowest of all. */
const slowness = ({ model, minute }) => minute.runs ? (waitOf(minute) + minute.runNanos) / minute.runs
	: model.waiting ? Number.MAX_VALUE : 0;

function whereTheTimeGoes({ waiting, lanes, concurrency }, minute) {
	if (!minute.runs) {
		return waiting ? 'Runs are in line, and none has given a result in the last minute.' : minute.failures ? '' : 'Idle.';
	}
	if (!waitsLong(minute)) {
		return 'Its time goes to the runs themselves.';
	}
	if (minute.memoryWaitNanos > minute.laneWaitNanos) {
		return 'Waits for memory. Raise the limit of the pool or of its tenant.';
	}
	if (mostlyReplayed(minute)) {
		return 'Waits for a lane. Its replays have lanes of their own. Raise its concurrency, or add replicas.';
	}
	return lanes < concurrency ? 'Waits for a lane. More open only while the card has room for them.'
		: 'Waits for a lane. Raise its concurrency, or add replicas.';
}

/** A model keeps its latest reason, however long ago that was. */
function whyNotReplayed({ enabled, runs: everReplayed, reason }, minute) {
	const ordinary = minute.runs ? minute.replays < minute.runs : !everReplayed;
	if (!enabled || !ordinary) {
		return '';
	}
	if (reason) {
		return `${minute.replays ? 'Not always replayed' : 'Not replayed'}: ${reason}`;
	}
	return minute.runs && !mostlyReplayed(minute) ? 'Not replayed: Most runs have a shape that has no graph.' : '';
}

function explain(model, minute) {
	const { graphs, bytes: kept } = model.replays;
	return [
		minute.failures > 0 && `${count(minute.failures, 'run')} failed.`,
		whereTheTimeGoes(model, minute),
		minute.retries > 0 && `${count(minute.retries, 'run')} began again for want of memory.`,
		graphs > 0 && `Keeps ${count(graphs, 'graph')} in ${bytes(kept)}.`,
		whyNotReplayed(model.replays, minute),
	].filter(Boolean).join(' ');
}

/** lastMinute has each model's counts by its name. */
export function showModels(part, { models, limitBytes }, lastMinute) {
	part('serving').hidden = models.length === 0;
	const minutes = new Map(Object.entries(lastMinute));
	const ranked = models.map((model) => ({ model, minute: minutes.get(model.name) ?? UNUSED }))
		.sort((one, other) => slowness(other) - slowness(one));
	setRows(part('models'), ranked.map(({ model, minute }) => {
		const mean = (nanos) => !minute.runs ? '–' : nanos ? runTime(nanos / 1e9 / minute.runs) : 'none';
		const replayed = minute.runs ? `${Math.min(100, Math.floor(100 * minute.replays / minute.runs))}%` : '–';
		return {
			name: model.name,
			note: explain(model, minute),
			part: model.usedBytes,
			whole: limitBytes,
			alarming: minute.failures > 0,
			cells: [bytes(model.usedBytes), `${number(model.lanes)} of ${number(model.concurrency)}`, number(model.waiting),
				number(minute.runs), mean(waitOf(minute)), mean(minute.runNanos), model.replays.enabled ? replayed : 'off'],
		};
	}));
}
