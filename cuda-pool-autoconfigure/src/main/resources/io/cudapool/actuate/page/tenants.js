// The forms that set and remove a tenant. A budget's field follows the tenant that is named until it is typed in.

import { bytes } from './format.js';

/** As the server compares names. */
const bare = (name) => name.trim().toLowerCase().replace(/[-_]/g, '');

export const tenantOf = (device, name) => device.tenants.find((tenant) => bare(tenant.name) === bare(name));

export class TenantForms {

	constructor(id, part) {
		this.part = part;
		this.name = part('tenant-name');
		this.fields = [part('tenant-guarantee'), part('tenant-limit')];
		this.typedIn = new Set();
		part('tenant-names').id = `tenant-names-${id}`;
		this.name.setAttribute('list', `tenant-names-${id}`);
		this.name.addEventListener('input', () => this.fill());
		for (const field of this.fields) {
			['input', 'change'].forEach((type) => field.addEventListener(type, () => this.typedIn.add(field)));
		}
	}

	follow(device, devices) {
		this.device = device;
		this.devices = devices;
		for (const box of ['set-everywhere', 'remove-everywhere']) {
			this.part(box).closest('label').hidden = devices.length < 2;
		}
		const choice = this.part('old-tenant');
		const names = device.tenants.map((tenant) => tenant.name);
		if (JSON.stringify(['', ...names]) !== JSON.stringify([...choice.options].map((option) => option.value))) {
			const chosen = choice.value;
			choice.replaceChildren(...['', ...names].map((name) => new Option(name, name, false, name === chosen)));
			this.part('tenant-names').replaceChildren(...names.map((name) => new Option(name, name)));
		}
		this.fill();
	}

	/** The named tenant's budget, here or else on another device. Each size is shown rounded, and sent whole. */
	present() {
		const device = [this.device, ...this.devices].find((each) => tenantOf(each, this.name.value));
		const { guaranteedBytes = 0, ownLimitBytes } = device ? tenantOf(device, this.name.value) : {};
		const size = (value) => ({ shown: value ? bytes(value) : '0', sent: String(value) });
		return [size(guaranteedBytes),
			(device && ownLimitBytes < device.totalBytes) ? size(ownLimitBytes) : { shown: '100%', sent: '100%' }];
	}

	fill() {
		this.present().forEach(({ shown }, index) => {
			const field = this.fields[index];
			if (!this.typedIn.has(field) && field.value !== shown) {
				field.value = shown;
			}
		});
	}

	/** The guarantee and the limit to set. */
	budget() {
		return this.present().map(({ sent }, index) => this.typedIn.has(this.fields[index]) ? this.fields[index].value : sent);
	}

	/** Lets the fields that still hold what was set follow the tenant again. */
	wasSet(budget) {
		this.fields.forEach((field, index) => field.value === budget[index] && this.typedIn.delete(field));
		this.fill();
	}

}
