// Ties each trial's video to its time line and its plots. Times are seconds since the trial began.
for (const section of document.querySelectorAll("section")) {
  const video = section.querySelector("video");
  const start = Number(section.dataset.start);
  const length = Number(section.dataset.end) - start;

  const draw = () => {
    const share = Math.min(video.currentTime / length, 1);
    for (const cursor of section.querySelectorAll(".cursor")) cursor.style.left = `${100 * share}%`;
    section.querySelector("output").value = (start + video.currentTime).toFixed(1);
  };
  const follow = () => {
    draw();
    if (!video.paused) requestAnimationFrame(follow);
  };
  // The browser's own controls would cover the lower cameras.
  const play = section.querySelector(".play");
  const toggle = () => (video.paused ? video.play() : video.pause());
  play.addEventListener("click", toggle);
  video.addEventListener("click", toggle);
  video.addEventListener("pause", () => (play.textContent = "Play"));
  video.addEventListener("play", () => (play.textContent = "Pause"));
  video.addEventListener("play", follow);
  video.addEventListener("timeupdate", draw);

  section.addEventListener("click", (event) => {
    const button = event.target.closest("[data-time]");
    const line = event.target.closest(".line");
    if (!button && !line) return;
    video.pause();
    if (button) {
      video.currentTime = Number(button.dataset.time) - start;
    } else {
      const box = line.getBoundingClientRect();
      video.currentTime = (length * (event.clientX - box.left)) / box.width;
    }
    draw();
  });
}

// A browser holds only so many videos, so just the chosen trial's is loaded.
const loadChosen = () => {
  for (const video of document.querySelectorAll("video")) {
    const preload = `#${video.closest("section").id}` === location.hash ? "auto" : "none";
    if (video.preload !== preload) {
      video.pause();
      video.preload = preload;
      video.load();
    }
  }
};
addEventListener("hashchange", loadChosen);
loadChosen();
