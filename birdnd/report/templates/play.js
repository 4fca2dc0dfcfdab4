const player = new Audio();
let playing = null;

function stop() {
  player.pause();
  playing?.classList.remove("playing");
  playing = null;
}

function play(button) {
  stop();
  playing = button;
  button.classList.add("playing");
  player.src = button.dataset.sound;
  // Moving on before a sound has started rejects its promise, which is no fault.
  player.play().catch(() => {});
  (function follow() {
    if (playing !== button) return;
    button.style.setProperty("--at", `${(100 * player.currentTime) / player.duration || 0}%`);
    requestAnimationFrame(follow);
  })();
}

player.addEventListener("ended", stop);
document.addEventListener("click", ({ target }) => {
  const button = target.closest(".play");
  if (!button) return;
  // Safari does not focus a button that is clicked.
  button.focus();
  if (button === playing) stop();
  else play(button);
});
