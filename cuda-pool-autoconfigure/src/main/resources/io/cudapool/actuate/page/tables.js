// Who holds a device's memory: by holder, by tenant and in spill groups. The first two add up to the used bytes.

import { setHidden, setRows, setText } from './dom.js';
import { bytes, count, duration, number } from './format.js';

const FEW = 8;
const KINDS = { 'model': 'model', 'spill-group': 'spill group', 'label': 'label', 'unlabelled': 'No label' };
const PLACES = { device: 'on the card', host: 'on the host', dropped: 'dropped' };

const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

/** The first few items, or all of them while the button is pressed. */
function shown(items, button, heir) {
	setHidden(button, items.length <= FEW, heir);
	return button.getAttribute('aria-pressed') === 'true' ? items : items.slice(0, FEW);
}

export function showHolders(part, { holders, usedBytes }) {
	part('no-holders').hidden = holders.length > 0;
	part('holder-table').hidden = holders.length === 0;
	const row = (name, note, held) => ({ name, note, part: held, whole: usedBytes, cells: [bytes(held)] });
	const named = shown(holders.filter((holder) => 'name' in holder), part('all-holders'), part('refresh'));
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

export function showGroups(part, { spillGroups, spills, restores, limitBytes }) {
	part('spilling').hidden = spillGroups.length === 0 && spills.count === 0;
	const largest = shown([...spillGroups].sort((one, other) => other.sizeBytes - one.sizeBytes), part('all-groups'),
		part('refresh'));
	setRows(part('groups'), largest.map((group) => ({
		name: group.name,
		note: 'tenant' in group ? `of ${group.tenant}` : '',
		part: group.resident ? group.sizeBytes : 0,
		whole: limitBytes,
		cells: [bytes(group.sizeBytes), PLACES[group.place], group.idleSeconds ? `${duration(group.idleSeconds)} ago` : 'now'],
	})));
	const away = spillGroups.filter((group) => !group.resident);
	const which = spillGroups.length > largest.length ? ` These are the largest ${largest.length}.` : '';
	const moved = (traffic, noun) => count(traffic.count, noun)
		+ (traffic.count ? ` of ${bytes(traffic.bytes)} in ${Number(traffic.seconds.toPrecision(3))} s` : '');
	setText(part('traffic'), `Off the card: ${number(away.length)} of ${count(spillGroups.length, 'group')}, `
		+ `${bytes(sum(away, 'sizeBytes'))}.${which} So far ${moved(spills, 'spill')}, and ${moved(restores, 'restore')}.`);
}
