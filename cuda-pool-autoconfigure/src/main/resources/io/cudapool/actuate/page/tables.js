// Who holds a device's memory: by holder, by tenant, in models and in spill groups. The first two add up to the
// used bytes.

import { setRows, setText } from './dom.js';
import { bytes, count, duration, number, runTime } from './format.js';

const MOST_HOLDERS = 8;
const MOST_GROUPS = 8;
const KINDS = { 'model': 'model', 'spill-group': 'spill group', 'label': 'label', 'unlabelled': 'No label' };
const PLACES = { device: 'on the card', host: 'on the host', dropped: 'dropped' };

const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

export function showHolders(part, { holders, usedBytes }) {
	part('no-holders').hidden = holders.length > 0;
	part('holder-table').hidden = holders.length === 0;
	const row = (name, note, held) => ({ name, note, part: held, whole: usedBytes, cells: [bytes(held)] });
	const named = holders.filter((holder) => 'name' in holder).slice(0, MOST_HOLDERS);
	const unlabelled = holders.filter((holder) => holder.kind === 'unlabelled');
	const others = sum(holders, 'usedBytes') - sum([...named, ...unlabelled], 'usedBytes');
	setRows(part('holders'), [
		...named.map((holder) => row(holder.name, KINDS[holder.kind], holder.usedBytes)),
		...(others > 0 ? [row('', 'Smaller holders', others)] : []),
		...unlabelled.map((holder) => row('', KINDS.unlabelled, holder.usedBytes)),
	]);
}

export function showTenants(part, { tenants, noTenantBytes, limitBytes }) {
	part('no-tenants').hidden = tenants.length > 0;
	part('tenant-table').hidden = tenants.length === 0;
	setRows(part('tenants'), [
		...tenants.map((tenant) => ({
			name: tenant.name,
			part: tenant.usedBytes,
			whole: tenant.limitBytes,
			alarming: tenant.usedBytes > tenant.limitBytes,
			cells: [bytes(tenant.usedBytes), bytes(tenant.guaranteedBytes), bytes(tenant.limitBytes),
				number(tenant.waiting), number(tenant.failures)],
		})),
		{ name: '', note: 'No tenant', part: noTenantBytes, whole: limitBytes, cells: [bytes(noTenantBytes), '–', '–', '–', '–'] },
	]);
}

export function showModels(part, { models, limitBytes }) {
	part('serving').hidden = models.length === 0;
	setRows(part('models'), models.map((model) => ({
		name: model.name,
		part: model.usedBytes,
		whole: limitBytes,
		cells: [bytes(model.usedBytes), number(model.lanes), number(model.waiting), number(model.runs),
			'meanRunSeconds' in model ? runTime(model.meanRunSeconds) : '–'],
	})));
}

export function showGroups(part, { spillGroups, spills, restores, limitBytes }) {
	part('spilling').hidden = spillGroups.length === 0 && spills.count === 0;
	const largest = [...spillGroups].sort((one, other) => other.sizeBytes - one.sizeBytes).slice(0, MOST_GROUPS);
	setRows(part('groups'), largest.map((group) => ({
		name: group.name,
		note: 'tenant' in group ? `of ${group.tenant}` : '',
		part: group.resident ? group.sizeBytes : 0,
		whole: limitBytes,
		cells: [bytes(group.sizeBytes), PLACES[group.place], group.idleSeconds ? `${duration(group.idleSeconds)} ago` : 'now'],
	})));
	const away = spillGroups.filter((group) => !group.resident);
	const shown = spillGroups.length > largest.length ? ` These are the largest ${largest.length}.` : '';
	const moved = (traffic, noun) => count(traffic.count, noun)
		+ (traffic.count ? ` of ${bytes(traffic.bytes)} in ${Number(traffic.seconds.toPrecision(3))} s` : '');
	setText(part('traffic'), `Off the card: ${number(away.length)} of ${count(spillGroups.length, 'group')}, `
		+ `${bytes(sum(away, 'sizeBytes'))}.${shown} So far ${moved(spills, 'spill')}, and ${moved(restores, 'restore')}.`);
}
