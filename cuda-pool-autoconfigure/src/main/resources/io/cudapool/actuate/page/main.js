// Polls the endpoint, and shows what is not about one device.

import { get } from './api.js';
import { LONGEST_STEP } from './chart.js';
import { DeviceCard } from './device.js';
import { setRows, setText, setTone } from './dom.js';
import { bytes, clock, count, hitRate, number } from './format.js';

const INTERVAL = 1000;

const byId = (id) => document.getElementById(id);
const main = document.querySelector('main');
const cards = new Map();
let lastAnswer = 0;
let connected = false;

async function update() {
	// After a break the server may be another process, and has the samples that were missed.
	const start = (!connected || Date.now() - lastAnswer > LONGEST_STEP) ? await get('page/start') : null;
	const startedAt = Date.now();
	const pools = await get('all');
	lastAnswer = Date.now();
	main.hidden = false;
	for (const [id, card] of cards) {
		if (!pools.devices.some((device) => device.id === id)) {
			card.element.remove();
			cards.delete(id);
		}
	}
	for (const device of pools.devices) {
		if (!cards.has(device.id)) {
			cards.set(device.id, new DeviceCard(device.id));
			byId('devices').append(cards.get(device.id).element);
			// A device that came later needs the start as well.
			lastAnswer = start ? lastAnswer : 0;
		}
		const card = cards.get(device.id);
		if (start) {
			card.start(start.writable, start.history[device.id] ?? [], startedAt);
		}
		card.show(device);
	}
	showTotals(pools);
}

function showTotals({ driver, total, devices, failedDevices, pinned, managed }) {
	byId('simulated').hidden = driver !== 'simulated';
	const failed = failedDevices.length ? `, ${failedDevices.length} failed` : '';
	setText(byId('total'),
		`${count(devices.length, 'device')}${failed} · ${bytes(total.usedBytes)} used of ${bytes(total.limitBytes)}`);
	setRows(byId('kinds'), [['Pinned', pinned], ['Managed', managed]].map(([name, usage]) => ({
		name,
		usage,
		cells: [bytes(usage.usedBytes), bytes(usage.cachedBytes), bytes(usage.limitBytes), hitRate(usage),
			number(usage.failures)],
	})));
}

function showConnection(error) {
	connected = !error;
	setText(byId('connection'), connected ? 'live' : 'disconnected');
	setTone(byId('connection'), connected ? 'good' : 'bad');
	main.classList.toggle('stale', !connected);
	byId('offline').hidden = connected;
	const age = lastAnswer ? ` These figures are from ${clock(lastAnswer)}.` : '';
	setText(byId('offline'), connected ? '' : `${error.message}${age} The page keeps trying.`);
}

async function poll() {
	if (!document.hidden || main.hidden) {
		await update().then(() => showConnection(null), showConnection);
	}
	setTimeout(poll, INTERVAL);
}

poll();
