// What the whole page needs: buttons that ask the app for something, formats to download in, and finding the app again.
const POLL_MS = 1500;

function sendWish(element, detail) {
  element.dispatchEvent(new CustomEvent("melisma-wish", { detail, bubbles: true }));
}

document.addEventListener("click", ({ target }) => target.dataset.wish && sendWish(target, JSON.parse(target.dataset.wish)));

document.addEventListener("change", ({ target }) => {
  if (!target.matches(".format")) return;
  for (const link of target.parentElement.querySelectorAll("a")) {
    [link.href, link.download] = [link.dataset[target.value], link.download.replace(/[^.]*$/, target.value)];
  }
});

// An app that was restarted knows nothing of this page, and its songs are on the disk. So the page is loaded again.
async function checkApp() {
  const { address, answer } = document.querySelector("#connection")?.dataset ?? {};
  if (!address || document.hidden) return;
  const now = await fetch(address).then((reply) => reply.ok && reply.text()).catch(() => false);
  document.querySelector("#connection").hidden = Boolean(now);
  if (now && now !== answer) location.reload();
}
setInterval(checkApp, POLL_MS);
document.addEventListener("visibilitychange", checkApp);
