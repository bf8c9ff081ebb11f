// The summary at the top: all that needs an operator's attention, the worst first.

import { fromTemplate, setChildren, setText, setTone } from './dom.js';
import { bytes, count } from './format.js';

const above = ({ usedBytes, limitBytes }) => `uses ${bytes(usedBytes)}, above its limit of ${bytes(limitBytes)}.`;
const refused = (requests) => `refused ${count(requests, 'request')} in the last minute.`;

function ofDevice(device, refusals) {
	if (device.state === 'failed') {
		return [['bad', 'has failed. Only a restart recovers it.']];
	}
	return [
		refusals > 0 && ['bad', refused(refusals)],
		device.usedBytes > device.limitBytes && ['bad', above(device)],
		device.waiting > 0 && ['warn', `has ${count(device.waiting, 'request')} waiting for memory.`],
		device.state === 'draining' && ['warn', 'is draining, and takes no new work.'],
		// A tenant's limit is shown as no more than the device's, which has its own line.
		...device.tenants.filter((tenant) => tenant.usedBytes > tenant.limitBytes && tenant.limitBytes < device.limitBytes)
			.map((tenant) => ['warn', `has a tenant, “${tenant.name}”, that ${above(tenant)}`]),
		device.recordingEvents > 0 && ['warn', 'is recording, which slows allocation.'],
	].filter(Boolean);
}

export function showTroubles({ devices, recentRefusals }) {
	const failedFirst = [...devices].sort((one, other) => (other.state === 'failed') - (one.state === 'failed'));
	const troubles = [
		...failedFirst.flatMap((device) => ofDevice(device, recentRefusals[device.id])
			.map(([tone, text]) => ({ tone, text, subject: `Device ${device.id}`, place: `#device-${device.id}` }))),
		...[['Pinned memory', recentRefusals.pinned], ['Managed memory', recentRefusals.managed]]
			.filter(([, requests]) => requests > 0)
			.map(([subject, requests]) => ({ tone: 'bad', text: refused(requests), subject, place: '#other-memory' })),
	].sort((one, other) => (other.tone === 'bad') - (one.tone === 'bad'));
	setChildren(document.getElementById('troubles'), troubles, () => fromTemplate('trouble'), (item, trouble) => {
		setTone(item, trouble.tone);
		setText(item.querySelector('a'), trouble.subject);
		item.querySelector('a').setAttribute('href', trouble.place);
		setText(item.querySelector('span'), trouble.text);
	});
	const health = document.getElementById('health');
	const worst = troubles[0]?.tone ?? 'good';
	setText(health, { good: 'healthy', warn: 'needs attention', bad: 'in trouble' }[worst]);
	setTone(health, worst);
}
