// Requests to the endpoint, which is found from this file's own address.

const ENDPOINT = new URL('..', import.meta.url);
const POLL_TIMEOUT = 5000;
const NOT_JSON = 'not the endpoint’s JSON.';

/** Listing blocks waits for the pool, and trimming for the GPU. */
export const LONG_TIMEOUT = 60000;

class Denied extends Error {
}

/** Resolves to the body of a good answer, as a blob. */
async function send(method, path, timeout, headers = {}) {
	let response;
	let body;
	try {
		response = await fetch(new URL(path, ENDPOINT), {
			method,
			// The second header keeps Spring Security from returning here after a sign-in.
			headers: { 'Accept': 'application/json', 'X-Requested-With': 'XMLHttpRequest', ...headers },
			cache: 'no-store',
			redirect: 'manual',
			signal: AbortSignal.timeout(timeout),
		});
		body = await response.blob();
	}
	catch {
		throw new Error('The server is not answering.');
	}
	if (response.status === 401 || response.type === 'opaqueredirect') {
		throw new Denied('You are not signed in. Reload the page to sign in.');
	}
	if (response.status === 403) {
		throw new Denied('The application’s security refused the request (403). Sign in as a user who may make it.');
	}
	if (!response.ok) {
		throw new Error(`The server answered ${response.status}: ${parse(await body.text())?.error ?? NOT_JSON}`);
	}
	return body;
}

async function request(...what) {
	const json = parse(await (await send(...what)).text());
	if (!json) {
		throw new Error(`The server’s answer is ${NOT_JSON}`);
	}
	return json;
}

function parse(body) {
	try {
		return JSON.parse(body);
	}
	catch {
		return null;
	}
}

export function get(path, timeout = POLL_TIMEOUT) {
	return request('GET', path, timeout);
}

/** Saves a file and resolves to its size. A plain link would save a sign-in form under the same name. */
export async function download(path, name) {
	const file = await send('GET', path, LONG_TIMEOUT, { 'Accept': '*/*' });
	const link = Object.assign(document.createElement('a'), { href: URL.createObjectURL(file), download: name });
	link.click();
	setTimeout(() => URL.revokeObjectURL(link.href), LONG_TIMEOUT);
	return file.size;
}

/** Asks for the CSRF token each time, since a sign-in in another tab replaces it. */
export async function post(path) {
	const headers = await get('page/csrf');
	try {
		return await request('POST', path, LONG_TIMEOUT, headers);
	}
	catch (error) {
		// Set up for a single-page application, Spring Security takes only its cookie's value in the header.
		const [name] = Object.keys(headers);
		const cookie = document.cookie.match(/(?:^|; )XSRF-TOKEN=([^;]+)/)?.[1];
		if (error instanceof Denied && name && cookie && cookie !== headers[name]) {
			return request('POST', path, LONG_TIMEOUT, { [name]: cookie });
		}
		throw error;
	}
}
