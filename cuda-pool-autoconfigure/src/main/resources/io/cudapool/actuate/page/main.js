// Polls the endpoint, and shows what is not about one device.

import { get } from './api.js';
import { LONGEST_STEP } from './chart.js';
import { DeviceCard } from './device.js';
import { setRows, setText, setTone } from './dom.js';
import { bytes, clock, count, hitRate, number } from './format.js';
import { showTroubles } from './troubles.js';

const INTERVAL = 1000;

const byId = (id) => document.getElementById(id);
const main = document.querySelector('main');
const cards = new Map();
let instance = null;
let lastAnswer = 0;
let connected = false;
let updates = Promise.resolve();

async function update() {
	const pools = await get('page/now');
	const restarted = instance !== null && pools.instance !== instance;
	// After a break the server has the samples that were missed.
	const start = (restarted || !connected || Date.now() - lastAnswer > LONGEST_STEP
		|| pools.devices.some((device) => !cards.has(device.id))) ? await get('page/start') : null;
	instance = pools.instance;
	lastAnswer = Date.now();
	main.hidden = false;
	if (restarted) {
		setText(byId('restarted'), `${clock(lastAnswer)} · The application has restarted, or another instance of it is `
			+ 'answering. Everything below is from the new one.');
	}
	for (const [id, card] of cards) {
		if (restarted || !pools.devices.some((device) => device.id === id)) {
			card.element.remove();
			cards.delete(id);
		}
	}
	for (const device of pools.devices) {
		if (!cards.has(device.id)) {
			cards.set(device.id, new DeviceCard(device.id, refresh));
			byId('devices').append(cards.get(device.id).element);
		}
		const card = cards.get(device.id);
		if (start) {
			card.start(start.writable, start.history[device.id] ?? [], lastAnswer);
		}
		card.show(device, pools);
	}
	showTotals(pools);
	showTroubles(pools);
}

function showTotals({ driver, total, devices, failedDevices, pinned, managed, spilled }) {
	byId('simulated').hidden = driver !== 'simulated';
	const failed = failedDevices.length ? `, ${failedDevices.length} failed` : '';
	setText(byId('total'),
		`${count(devices.length, 'device')}${failed} · ${bytes(total.usedBytes)} used of ${bytes(total.limitBytes)}`);
	const row = (name, { usedBytes, reservedBytes, limitBytes }, ...counts) => ({
		name,
		part: usedBytes,
		whole: limitBytes,
		cells: [bytes(usedBytes), bytes(Math.max(0, reservedBytes - usedBytes)), bytes(limitBytes), ...counts],
	});
	setRows(byId('kinds'), [
		row('Pinned', pinned, hitRate(pinned), number(pinned.failures)),
		row('Managed', managed, hitRate(managed), number(managed.failures)),
		row('Spilled', spilled, '–', '–'),
	]);
}

/** Only the badge of health is ever green, so that a good connection is not taken for a good pool. */
function showConnection(state, error) {
	connected = state === 'live';
	setText(byId('connection'), state);
	setTone(byId('connection'), error ? 'bad' : null);
	byId('health').hidden = !connected;
	[main, byId('troubles'), byId('total')].forEach((element) => element.classList.toggle('stale', !connected));
	byId('offline').hidden = !error;
	const age = lastAnswer ? ` These figures are from ${clock(lastAnswer)}.` : '';
	setText(byId('offline'), error ? `${error.message}${age} The page keeps trying.` : '');
}

/** Updates take turns, so that an older answer never replaces a newer one. */
function refresh() {
	updates = updates.then(update).then(() => showConnection('live'), (error) => showConnection('disconnected', error));
	return updates;
}

async function poll() {
	if (!document.hidden || main.hidden) {
		await refresh();
	}
	else {
		showConnection('paused');
	}
	setTimeout(poll, INTERVAL);
}

document.addEventListener('visibilitychange', () => document.hidden || refresh());
poll();
