// The summary at the top: all that needs an operator's attention, the worst first.

import { fromTemplate, setChildren, setText, setTone } from './dom.js';
import { bytes, count } from './format.js';

const above = ({ usedBytes, limitBytes }) => `uses ${bytes(usedBytes)}, above its limit of ${bytes(limitBytes)}.`;

/** Any other cause is a shortage of memory. */
const CAUSES = {
	'driver-error': 'on a driver error',
	'device-failed': 'because the device has failed',
	'draining': 'because the device was draining',
	'unknown-tenant': 'by naming an unknown or removed tenant',
	'model-error': 'in a model',
	'queue-full': 'because too many were waiting',
	'busy': 'by waiting too long behind others',
};

function failed({ failuresByCause }, { failures = {} } = {}) {
	return Object.entries(failures).filter(([, requests]) => requests > 0).map(([cause, requests]) => ['bad',
		`had ${count(requests, 'request')} fail in the last minute, ${CAUSES[cause] ?? `for want of memory (${cause})`}.`,
		failuresByCause[cause] && `The latest: ${failuresByCause[cause].latestMessage}`]);
}

function waiting({ waiting: requests, models }) {
	const [longest] = [...models].sort((one, other) => other.waiting - one.waiting);
	return `has ${count(requests, 'request')} waiting`
		+ (longest?.waiting ? `. The longest line is that of the model “${longest.name}”.` : ' for memory.');
}

function ofDevice(device, lastMinute) {
	if (device.state === 'failed') {
		return [['bad', 'has failed. Only a restart recovers it.']];
	}
	return [
		...failed(device, lastMinute),
		...Object.entries(lastMinute?.models ?? {}).filter(([, { failures }]) => failures > 0)
			.map(([name, { failures }]) => ['bad', `had ${count(failures, 'run')} of the model “${name}” fail in the last minute.`]),
		device.usedBytes > device.limitBytes && ['bad', above(device)],
		device.waiting > 0 && ['warn', waiting(device)],
		device.state === 'draining' && ['warn', 'is draining, and takes no new work.'],
		// A tenant's limit is shown as no more than the device's, which has its own line.
		...device.tenants.filter((tenant) => tenant.usedBytes > tenant.limitBytes && tenant.limitBytes < device.limitBytes)
			.map((tenant) => ['warn', `has a tenant, “${tenant.name}”, that ${above(tenant)}`]),
		device.recordingEvents > 0 && ['warn', 'is recording, which slows allocation.'],
	].filter(Boolean);
}

export function showTroubles({ devices, pinned, managed, lastMinute }) {
	const failedFirst = [...devices].sort((one, other) => (other.state === 'failed') - (one.state === 'failed'));
	const about = (subject, place, lines) => lines.map(([tone, text, detail]) => ({ subject, place, tone, text, detail }));
	const troubles = [
		...failedFirst.flatMap((device) => about(`Device ${device.id}`, `#device-${device.id}`,
			ofDevice(device, lastMinute[device.id]))),
		...about('Pinned memory', '#other-memory', failed(pinned, lastMinute.pinned)),
		...about('Managed memory', '#other-memory', failed(managed, lastMinute.managed)),
	].sort((one, other) => (other.tone === 'bad') - (one.tone === 'bad'));
	setChildren(document.getElementById('troubles'), troubles, () => fromTemplate('trouble'), (item, trouble) => {
		setTone(item, trouble.tone);
		setText(item.querySelector('a'), trouble.subject);
		item.querySelector('a').setAttribute('href', trouble.place);
		setText(item.querySelector('span'), trouble.text);
		setText(item.querySelector('small'), trouble.detail ?? '');
	});
	const health = document.getElementById('health');
	const worst = troubles[0]?.tone ?? 'good';
	setText(health, { good: 'healthy', warn: 'needs attention', bad: 'in trouble' }[worst]);
	setTone(health, worst);
}
