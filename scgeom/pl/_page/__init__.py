"""The parts of `pl.explore`: what its page holds, and the page itself (page.html, page.css, plot.js, page.js)."""
