// Figures as text.

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

export function bytes(value) {
	let unit = 0;
	while (value >= 1023.5 && unit < UNITS.length - 1) {
		value /= 1024;
		unit++;
	}
	return `${Number(value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0))} ${UNITS[unit]}`;
}

export function number(value) {
	return value.toLocaleString('en');
}

export function count(value, noun, plural = `${noun}s`) {
	return `${number(value)} ${value === 1 ? noun : plural}`;
}

export function sum(values) {
	return values.reduce((total, value) => total + value, 0);
}

/** Rounded down, so that 100% means every request. */
export function hitRate({ hits, misses, failures }) {
	const requests = hits + misses + failures;
	return requests ? `${Math.floor(1000 * hits / requests) / 10}%` : '–';
}

export function duration(seconds) {
	if (seconds < 120) {
		return `${seconds} s`;
	}
	return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

/** To three digits. */
export function runTime(seconds) {
	const rounded = Number(seconds.toPrecision(3));
	const [scale, unit] = rounded < 1e-3 ? [1e6, 'µs'] : rounded < 1 ? [1e3, 'ms'] : [1, 's'];
	return `${Number((rounded * scale).toPrecision(3))} ${unit}`;
}

export function clock(time) {
	return new Date(time).toLocaleTimeString();
}
